package pod

import (
	"slices"
	"testing"
)

func TestComputeOOMScore(t *testing.T) {
	const hostMemoryBytes = 1000
	guaranteed := Resources{CPURequest: 500, CPULimit: 500, MemoryRequest: 100, MemoryLimit: 100}
	newContainer := func(role Role, requestBytes int64) Container {
		return Container{Role: role, Resources: Resources{MemoryRequest: requestBytes}}
	}
	for name, test := range map[string]struct {
		spec     Spec
		expected []int
	}{
		"best effort":            {Spec{Containers: []Container{{}, {}}}, []int{1000, 1000}},
		"guaranteed":             {Spec{Containers: []Container{{Resources: guaranteed}}}, []int{-997}},
		"limits imply requests":  {Spec{Containers: []Container{{Resources: Resources{CPULimit: 1, MemoryLimit: 1}}}}, []int{-997}},
		"one container has none": {Spec{Containers: []Container{{Role: RoleInit}, {Resources: guaranteed}}}, []int{999, 900}},
		"no CPU limit":           {Spec{Containers: []Container{{Resources: Resources{MemoryLimit: 250}}}}, []int{750}},
		"more than the host has": {Spec{Containers: []Container{newContainer(RoleMain, 1<<62)}}, []int{3}},
		"sidecar": {
			Spec{Containers: []Container{newContainer(RoleSidecar, 10), newContainer(RoleMain, 200), newContainer(RoleMain, 300)}},
			[]int{800, 800, 700},
		},
		"guaranteed pod": {Spec{Resources: guaranteed, Containers: []Container{{}}}, []int{-997}},
		"share of the pod's request": {
			Spec{Resources: Resources{MemoryRequest: 500}, Containers: []Container{newContainer(RoleMain, 100), {}}}, []int{700, 800},
		},
	} {
		var scores []int
		for i := range test.spec.Containers {
			scores = append(scores, test.spec.ComputeOOMScore(&test.spec.Containers[i], hostMemoryBytes))
		}
		if !slices.Equal(scores, test.expected) {
			t.Errorf("%s: got %v, expected %v", name, scores, test.expected)
		}
	}
}

func TestComputePodResources_CPURequest(t *testing.T) {
	newContainer := func(role Role, millicores int64) Container {
		return Container{Role: role, Resources: Resources{CPURequest: millicores}}
	}
	for expected, spec := range map[int64]Spec{
		0:    {Containers: []Container{{}, {}}},
		50:   {Resources: Resources{CPURequest: 50}, Containers: []Container{newContainer(RoleMain, 10)}},
		300:  {Containers: []Container{newContainer(RoleInit, 250), newContainer(RoleSidecar, 100), newContainer(RoleMain, 200)}},
		600:  {Containers: []Container{newContainer(RoleSidecar, 100), newContainer(RoleInit, 500), newContainer(RoleMain, 200)}},
		1100: {Containers: []Container{newContainer(RoleMain, 100), {}}},
	} {
		if got := spec.ComputePodResources().CPURequest; got != expected {
			t.Errorf("CPU request: got %d, expected %d", got, expected)
		}
	}
}

func TestResources_LimitTo(t *testing.T) {
	podResources := Resources{CPURequest: 1, CPULimit: 500, MemoryLimit: 100}
	for container, expected := range map[Resources]Resources{
		{}:                                {CPULimit: 500, MemoryLimit: 100},
		{CPULimit: 900, MemoryLimit: 50}:  {CPULimit: 500, MemoryLimit: 50},
		{CPULimit: 100, MemoryRequest: 5}: {CPULimit: 100, MemoryRequest: 5, MemoryLimit: 100},
	} {
		if got := container.LimitTo(podResources); got != expected {
			t.Errorf("%+v: got %+v, expected %+v", container, got, expected)
		}
		if got := container.LimitTo(Resources{}); got != container {
			t.Errorf("%+v in a pod without limits: got %+v", container, got)
		}
	}
}
