package lifecycle

import (
	"testing"
	"time"

	"berth/internal/pod"
)

// On a loaded host, a restart that is due within the retry period may start its process only after that period.
func TestDetectRunFailure_WaitsForDueRestart(t *testing.T) {
	crashedAt := time.Unix(1000, 0)
	for restartDelay, expected := range map[time.Duration]pod.Reason{0: "", 2 * briefRetryPeriod: pod.ReasonContainerFailed} {
		current := &Instance{Phase: PhaseStarting, LaunchedAt: crashedAt.Add(-time.Second)}
		current.Spec.Policy.ReadyDeadline = time.Minute
		p := planner{record: &Record{Current: current}, observed: Observation{Now: crashedAt.Add(briefRetryPeriod + time.Second)}}
		run := RunState{
			Phase: pod.RunStarted, LastStartedAt: current.LaunchedAt, RestartDueAt: crashedAt.Add(restartDelay),
			Failures: []RunFailure{{StartedAt: current.LaunchedAt, FinishedAt: crashedAt, Message: "exited with exit code 1"}},
		}
		if actual := p.detectRunFailure(run, run.Failures, Failure{}).Reason; actual != expected {
			t.Errorf("restart due after %v: expected reason %q, got %q", restartDelay, expected, actual)
		}
	}
}
