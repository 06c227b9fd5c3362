package konlet

import (
	"testing"

	"berth/internal/platform/docker"
	"berth/internal/pod"
)

func TestCheckPodFailure_States(t *testing.T) {
	for name, test := range map[string]struct {
		status      pod.Status
		expectError bool
	}{
		"progressing":       {status: pod.Status{Phase: pod.PhasePending, Update: pod.UpdateProgressing}},
		"current":           {status: pod.Status{Phase: pod.PhaseRunning, Update: pod.UpdateCurrent}},
		"stopped":           {status: pod.Status{Phase: pod.PhaseStopped, Update: pod.UpdateFailed}},
		"blocked":           {status: pod.Status{Update: pod.UpdateRetrying, Reason: pod.ReasonBlockedByKonlet}},
		"pull failed":       {status: pod.Status{Update: pod.UpdateRetrying, Reason: pod.ReasonImagePullFailed}, expectError: true},
		"message only":      {status: pod.Status{Update: pod.UpdateRetrying, Message: "blocked by konlet: text"}, expectError: true},
		"failed after exit": {status: pod.Status{Phase: pod.PhaseFailed, Update: pod.UpdateCurrent}, expectError: true},
	} {
		test.status.Name = pod.KonletPodName
		if err := checkPodFailure(test.status); (err != nil) != test.expectError {
			t.Errorf("%s: got %v, expected an error: %v", name, err, test.expectError)
		}
	}
	if checkPodFailure(pod.Status{}) == nil {
		t.Error("expected an error for a missing pod")
	}
}

func TestFindTargetContainer_NameMatching(t *testing.T) {
	for _, test := range []struct {
		podContainers []string
		expected      string
	}{
		{[]string{"renamed"}, "renamed"},
		{[]string{"web-api", "web"}, "web-api"},
		{[]string{"web", "web-api"}, "web-api"},
		{[]string{"we", "db"}, ""},
	} {
		var status pod.Status
		for _, name := range test.podContainers {
			status.Containers = append(status.Containers, pod.ContainerStatus{Name: name})
		}
		if actual := findTargetContainer(docker.Container{Name: "/klt-web-api-abcd"}, status); actual != test.expected {
			t.Errorf("containers %q: expected %q, got %q", test.podContainers, test.expected, actual)
		}
	}
}
