package reconciler_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestTeardownPods_ReleasesAfterExit(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.stopAgent()
		f.createAgent()
		f.calls.resetCalls()
		f.supervisor.deferStops.Store(true)
		teardown := f.startCall(f.TeardownPods)
		teardown.expectBlocked()
		f.expectCalls([]string{""}, "Rescan", "StopRun web/1")

		f.supervisor.completeStop(newRunID("web", 1))
		teardown.expectSuccess()
		f.expectCalls([]string{""}, "Rescan", "StopRun web/1", "ReleaseRun web/1", "RemoveOrphans")

		// The record is unchanged, so the next agent launches the pod again.
		f.restartAgent()
		testutil.AssertEqual(t, "ready", f.getStatus("web").Ready, true)
	})
}

func TestTeardownPods_ContinuesAfterReleaseError(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.stopAgent()
		f.createAgent()
		for _, name := range []pod.Name{"db", "web"} {
			f.launcher.hostRuns.setValue(newRunID(name, 1), true)
		}
		f.calls.setInterceptor("ReleaseRun db", failWith(errors.New("device busy")))
		expectErrorText(t, f.TeardownPods(t.Context()), "pod db: device busy")
		expectSlice(t, "remaining runs", f.launcher.hostRuns.listKeys(), newRunID("db", 1))
		f.expectCallCount("RemoveOrphans", 1)
	})
}

func TestTeardownPods_Timeout(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.stopAgent()
		f.createAgent()
		f.supervisor.deferStops.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := f.TeardownPods(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("expected context.DeadlineExceeded, got %v", err)
		}
		f.expectCallCount("ReleaseRun", 0)
	})
}
