package supervisorapi

import (
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestBackfillRecentFailures(t *testing.T) {
	first := Exit{Attempt: 1, Code: 1, Reason: ReasonError}
	crash := Exit{Attempt: 4, Code: 2, Reason: ReasonError}
	completed := Exit{Attempt: 4, Reason: ReasonCompleted}
	for name, test := range map[string]struct {
		task     TaskStatus
		expected []Exit
	}{
		"no failure":       {TaskStatus{LastExit: &completed}, nil},
		"one failure":      {TaskStatus{FirstFailure: &first, LastExit: &first}, []Exit{first}},
		"several failures": {TaskStatus{FirstFailure: &first, LastExit: &crash}, []Exit{first, crash}},
		"restarted exit 0": {TaskStatus{FirstFailure: &first, LastExit: &completed, Phase: TaskBackoff}, []Exit{first, completed}},
		"final success":    {TaskStatus{FirstFailure: &first, LastExit: &completed, Phase: TaskDone}, []Exit{first}},
		"stopped":          {TaskStatus{FirstFailure: &first, LastExit: &Exit{Attempt: 4, Reason: ReasonStopped}}, []Exit{first}},
		"already present":  {TaskStatus{FirstFailure: &first, LastExit: &crash, RecentFailures: []Exit{crash}}, []Exit{crash}},
	} {
		t.Run(name, func(t *testing.T) {
			status := RunStatus{Tasks: []TaskStatus{test.task}}
			status.BackfillRecentFailures()
			testutil.AssertDeepEqual(t, status.Tasks[0].RecentFailures, test.expected)
		})
	}
}

func TestFindDueStart(t *testing.T) {
	for oldPhase := pod.RunProvisioning; oldPhase <= pod.RunFinished; oldPhase++ {
		for newPhase := pod.RunProvisioning; newPhase <= pod.RunFinished; newPhase++ {
			old, pending := RunStatus{Phase: oldPhase}, RunStatus{Phase: newPhase, PendingStart: true}
			expected := oldPhase != pod.RunStarted && oldPhase != pod.RunStopping && (newPhase == pod.RunCreated || newPhase == pod.RunStarted)
			for _, podRuns := range [][]RunStatus{{old, pending}, {pending, old}} {
				if due, found := FindDueStart(podRuns); found != expected || due.PendingStart != expected {
					t.Errorf("old run %v, pending run %v: expected %v, got %+v, %v", oldPhase, newPhase, expected, due, found)
				}
			}
		}
	}
}
