package lifecycle

import (
	"testing"

	"berth/internal/pod"
)

// After a rollback, the failed run 2 is still alive, and the probe of run 1 may have failed just then.
func TestUpdateRouting_LeavesRolledBackRun(t *testing.T) {
	for hasBeenReady, expectedRun := range map[bool]int{true: 1, false: 2} {
		p := planner{
			record:   &Record{RoutedRun: 2, Current: &Instance{RunNumber: 1, Phase: PhaseProven, HasBeenReady: hasBeenReady}},
			observed: Observation{Runs: map[int]RunState{1: {Phase: pod.RunStarted}, 2: {Phase: pod.RunStarted}}},
		}
		p.updateRouting()
		if p.record.RoutedRun != expectedRun {
			t.Errorf("HasBeenReady=%t: run %d is routed, expected run %d", hasBeenReady, p.record.RoutedRun, expectedRun)
		}
	}
}
