package pod_test

import (
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func newVolumeSpec(volume pod.Volume, mount pod.Mount) *pod.Spec {
	volume.Name = "v"
	mount.Volume = "v"
	return &pod.Spec{Volumes: []pod.Volume{volume}, Containers: []pod.Container{{Mounts: []pod.Mount{mount}}}}
}

func TestFindDataConflict(t *testing.T) {
	newHostPath := func(path string, mount pod.Mount) *pod.Spec {
		return newVolumeSpec(pod.Volume{HostPath: &pod.HostPath{Path: path}}, mount)
	}
	newWriter := func(path string) *pod.Spec { return newHostPath(path, pod.Mount{}) }
	newDisk := func(name string, partition int) *pod.Spec {
		return newVolumeSpec(pod.Volume{Disk: &pod.Disk{Name: name, Partition: partition}}, pod.Mount{})
	}
	newClaim := func(name string) *pod.Spec { return newVolumeSpec(pod.Volume{NamedVolume: name}, pod.Mount{}) }
	emptyDir := newVolumeSpec(pod.Volume{EmptyDir: &pod.EmptyDir{}}, pod.Mount{})
	resolvedPaths := map[string]string{"/var/run/app": "/run/app"}
	for name, test := range map[string]struct {
		a, b     *pod.Spec
		expected bool
	}{
		"same path":           {newWriter("/srv/db/"), newWriter("/srv/db"), true},
		"nested path":         {newWriter("/"), newWriter("/srv/db"), true},
		"common prefix":       {newWriter("/srv/db"), newWriter("/srv/db2"), false},
		"symbolic link":       {newWriter("/var/run/app"), newWriter("/run/app"), true},
		"reader":              {newWriter("/srv"), newHostPath("/srv", pod.Mount{ReadOnly: true}), false},
		"other subPath":       {newWriter("/srv/a"), newHostPath("/srv", pod.Mount{SubPath: "b"}), false},
		"subPathExpr":         {newWriter("/srv/a"), newHostPath("/srv", pod.Mount{SubPath: "$(B)", ExpandSubPath: true}), true},
		"socket":              {newWriter("/run/docker.sock"), newWriter("/run/docker.sock"), false},
		"same disk":           {newDisk("data", 1), newDisk("data", 1), true},
		"other partition":     {newDisk("data", 1), newDisk("data", 2), false},
		"other disk":          {newDisk("data", 0), newDisk("data2", 0), false},
		"path on disk":        {newDisk("data", 0), newWriter(pod.DiskMountRoot + "/data/db"), true},
		"same claim":          {newClaim("orders"), newClaim("orders"), true},
		"claim with a slash":  {newClaim("orders"), newClaim("orders/2"), false},
		"claim and host root": {newClaim("orders"), newWriter("/"), false},
		"emptyDir":            {emptyDir, emptyDir, false},
	} {
		_, forward := test.a.FindDataConflict(test.b, resolvedPaths)
		_, backward := test.b.FindDataConflict(test.a, resolvedPaths)
		testutil.AssertEqual(t, name, [2]bool{forward, backward}, [2]bool{test.expected, test.expected})
	}
	sharing := newWriter("/srv")
	sharing.Policy.SharedVolumes = []string{"v"}
	_, found := sharing.FindDataConflict(newWriter("/srv"), nil)
	testutil.AssertEqual(t, "conflict of a shared volume", found, false)
}

func TestComputeMemoryLimit(t *testing.T) {
	newContainer := func(role pod.Role, limit int64) pod.Container {
		return pod.Container{Role: role, Resources: pod.Resources{MemoryLimit: limit}}
	}
	for expected, spec := range map[int64]pod.Spec{
		0:  {Containers: []pod.Container{newContainer(pod.RoleMain, 5), newContainer(pod.RoleMain, 0)}},
		7:  {Containers: []pod.Container{newContainer(pod.RoleMain, 5)}, Resources: pod.Resources{MemoryLimit: 7}},
		9:  {Containers: []pod.Container{newContainer(pod.RoleInit, 8), newContainer(pod.RoleSidecar, 4), newContainer(pod.RoleMain, 5)}},
		12: {Containers: []pod.Container{newContainer(pod.RoleSidecar, 4), newContainer(pod.RoleInit, 8), newContainer(pod.RoleMain, 5)}},
	} {
		testutil.AssertEqual(t, "limit", spec.ComputeMemoryLimit(), expected)
	}
}

func TestResolve_SubPathNeedsValues(t *testing.T) {
	for expression, culprit := range map[string]string{
		"$(TENANT)/logs": "", "$$(UNKNOWN)": "", "$(UNKNOWN)": "UNKNOWN", "$(TENANT)/$(EMPTY)": "EMPTY", "a/$(DOT)": "DOT", "$(ABSENT)": "ABSENT",
	} {
		container := pod.Container{
			ExpandVariables: true, Args: []string{"$(OTHER)"}, Mounts: []pod.Mount{{SubPath: expression, ExpandSubPath: true}},
			Env: []pod.EnvVar{
				{Name: "TENANT", Value: "north"}, {Name: "EMPTY"}, {Name: "DOT", Value: "./"},
				{Name: "ABSENT", Secret: &pod.SecretRef{Name: "s", Key: "k", Optional: true}},
			},
		}
		err := container.Resolve(nil, nil).SubPathError
		if (err == nil) != (culprit == "") || err != nil && !strings.Contains(err.Error(), culprit) {
			t.Errorf("%s: got %v, expected an error only about %q", expression, err, culprit)
		}
	}
}
