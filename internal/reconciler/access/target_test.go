package access

import (
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestSelectContainer(t *testing.T) {
	spec := &pod.Spec{Containers: []pod.Container{{Name: "proxy", Role: pod.RoleSidecar}, {Name: "first"}, {Name: "second"}}}
	for requested, expected := range map[string]string{"": "first", "proxy": "proxy", "second": "second"} {
		testutil.AssertEqual(t, "container", testutil.MustGet(selectContainer("web", spec, requested)).Name, expected)
	}
	_, err := selectContainer("web", spec, "typo")
	testutil.AssertContains(t, err.Error(), `no container "typo"; it has proxy, first, second`)
}

func TestSelectTask(t *testing.T) {
	tasks := []supervisorapi.TaskStatus{
		{Container: "first", Kind: supervisorapi.KindScript, Phase: supervisorapi.TaskRunning},
		{Container: "first", Phase: supervisorapi.TaskBackoff},
		{Container: "second", Phase: supervisorapi.TaskBackoff},
		{Container: "second", Phase: supervisorapi.TaskRunning},
	}
	for container, expected := range map[string]int{"first": 1, "second": 3, "third": -1} {
		testutil.AssertEqual(t, container, selectTask(tasks, container), expected)
	}
}

func TestIsCrashing(t *testing.T) {
	restartedAt := time.Unix(1e9, 0)
	testutil.AssertEqual(t, "first attempt", isCrashing(&supervisorapi.TaskStatus{StartedAt: restartedAt}, restartedAt), false)
	for name, test := range map[string]struct {
		lastUptime, uptime time.Duration
		expected           bool
	}{
		"crash loop": {time.Second, time.Second, true},
		"recovered":  {time.Second, time.Hour, false},
		"rare crash": {time.Hour, time.Second, false},
	} {
		status := &supervisorapi.TaskStatus{
			StartedAt: restartedAt, ConsecutiveFailures: 1,
			LastExit: &supervisorapi.Exit{StartedAt: restartedAt.Add(-test.lastUptime), FinishedAt: restartedAt},
		}
		testutil.AssertEqual(t, name, isCrashing(status, restartedAt.Add(test.uptime)), test.expected)
	}
}
