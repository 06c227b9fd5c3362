package pod

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// The golden file has one pod and one module with every released field set, and one of each with zero values.
func TestReport_GoldenJSON(t *testing.T) {
	golden, err := os.ReadFile("testdata/report.json")
	if err != nil {
		t.Fatal(err)
	}
	now := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	container := ContainerStatus{
		Name: "app", Image: "app:1", Digest: "sha256:abc", Running: true, RestartCount: 2,
		StartedAt: new(now.Add(time.Second)), FinishedAt: new(now.Add(2 * time.Second)), ExitCode: new(3), Reason: "Error",
	}
	status := Status{
		Name: "web", Phase: PhaseRunning, Ready: true, Update: UpdateRolledBack, IntentHash: "intent-hash", RevisionHash: "revision-hash",
		Message: "container app exited with exit code 1", Warnings: []string{"warning"}, Containers: []ContainerStatus{container},
		Source: SourceInstance, RunNumber: 4, RestartToken: "token", RestartError: "restart failed",
		SecretVersions: map[string]string{"password": "5"}, Pull: &PullProgress{DownloadedBytes: 6, TotalBytes: 7},
	}
	module := ModuleStatus{
		ID: "pods", Stage: "late", InitType: "concurrent", Status: "failed", DurationMs: 1.5, Error: "setup failed",
		ReconcileCount: 8, FailureCount: 9, LastDurationMs: 2.5, LastError: "reconcile failed",
	}
	expected := Report{
		Time: now, BootID: "boot-1", Version: "1.2.3",
		Pods:    []Status{status, {Containers: []ContainerStatus{{}}}},
		Modules: []ModuleStatus{module, {}},
	}

	var decoded Report
	if err := json.Unmarshal(golden, &decoded); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(expected, decoded); diff != "" {
		t.Errorf("decoded report (-expected +actual):\n%s", diff)
	}
	encoded, err := json.MarshalIndent(expected, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(golden), string(encoded)+"\n"); diff != "" {
		t.Errorf("encoded report (-expected +actual):\n%s", diff)
	}
}

func TestEnums_ReleasedValues(t *testing.T) {
	for expected, values := range map[string]any{
		"[Pending Running Stopped Succeeded Failed Terminating]": []Phase{
			PhasePending, PhaseRunning, PhaseStopped, PhaseSucceeded, PhaseFailed, PhaseTerminating,
		},
		"[Progressing Retrying Current Rejected RolledBack Failed]": []UpdateState{
			UpdateProgressing, UpdateRetrying, UpdateCurrent, UpdateRejected, UpdateRolledBack, UpdateFailed,
		},
		"[Prepared Launched Ready Proven Exited Crashed Retrying]": []EventKind{
			EventPrepared, EventLaunched, EventReady, EventProven, EventExited, EventCrashed, EventRetrying,
		},
		"[Rejected RolledBack Failed Succeeded Stopped Repaired Removed]": []EventKind{
			EventRejected, EventRolledBack, EventFailed, EventSucceeded, EventStopped, EventRepaired, EventRemoved,
		},
		"[0 1 2 3 4 5]": []RunPhase{RunProvisioning, RunCreated, RunStarted, RunStopping, RunStopped, RunFinished},
	} {
		if actual := fmt.Sprint(values); actual != expected {
			t.Errorf("%T: expected %s, got %s", values, expected, actual)
		}
	}
}
