package reconciler_test

import (
	"context"
	"errors"
	"testing"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/prober"
	"berth/test/testutil"
)

var pendingStartCalls = []string{"SetPendingStart", "StopRun", "StartRun", "RouteTraffic web/2"}

// beginRecreateUpdate leaves run 1 of pod "web" stopping, and run 2, which has probes, waiting for it.
func (f *fixture) beginRecreateUpdate() {
	f.t.Helper()
	f.deployPod("web", newSpec("v0"))
	spec := newProbedSpec()
	spec.Policy.UpdateMode = pod.UpdateRecreate
	f.supervisor.deferStops.Store(true)
	f.calls.resetCalls()
	f.declarePod("web", spec)
	f.expectCalls(pendingStartCalls, "SetPendingStart web/2", "StopRun web/1")
	f.calls.resetCalls()
}

// runStarter replaces the agent with a starter, and returns its result.
func (f *fixture) runStarter() error {
	f.stopAgent()
	f.createAgent()
	defer f.stopAgent()
	return f.StartPendingRuns(f.t.Context())
}

func TestPendingStart_KeptUntilRouted(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.beginRecreateUpdate()
		f.supervisor.completeStop(newRunID("web", 1))
		f.expectCalls(pendingStartCalls, "StartRun web/2")
		f.setProbeState(2, prober.State{Started: true, Ready: true})
		f.expectCalls([]string{"SetPendingStart"}, "SetPendingStart web/0")
	})
}

func TestPendingStart_CanceledByStop(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.beginRecreateUpdate()
		f.calls.setInterceptor("ReleaseRun", blockUntilCanceled)
		f.startCall(func(ctx context.Context) error { return f.Stop(ctx, "web") })
		f.expectCalls(pendingStartCalls, "SetPendingStart web/0")
	})
}

func TestStartPendingRuns(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.beginRecreateUpdate()
		testutil.RequireNoError(t, f.runStarter())
		f.expectCalls(pendingStartCalls)

		f.supervisor.completeStop(newRunID("web", 1))
		f.calls.setInterceptor("RouteTraffic", failWith(errors.New("netlink failure")))
		expectErrorText(t, f.runStarter(), "netlink failure")
		f.calls.setInterceptor("RouteTraffic", nil)
		testutil.RequireNoError(t, f.runStarter(), f.runStarter())
		f.expectCalls(pendingStartCalls, "StartRun web/2", "RouteTraffic web/2 false", "RouteTraffic web/2 false", "SetPendingStart web/0")

		// The next agent adopts the run, and keeps its route while it waits for the probes.
		f.calls.resetCalls()
		f.startAgent()
		f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonNotReady)
		f.expectCalls([]string{"StartRun", "RouteTraffic web/0"})
	})
}

func TestStartPendingRuns_WithdrawnInRecord(t *testing.T) {
	for name, withdraw := range map[string]func(*lifecycle.Record){
		"stop request":   func(record *lifecycle.Record) { record.StopRequested = true },
		"deletion":       func(record *lifecycle.Record) { record.Deletion.Phase = lifecycle.DeletionTerminating },
		"newer manifest": func(record *lifecycle.Record) { record.Current.RunNumber++ },
	} {
		t.Run(name, func(t *testing.T) {
			runTest(t, func(t *testing.T, f *fixture) {
				f.beginRecreateUpdate()
				// The agent dies after it has stored the record, and before it tells the supervisor.
				f.stopAgent()
				record := f.records.stored.getValue("web")
				withdraw(&record)
				f.records.stored.setValue("web", record)
				f.supervisor.completeStop(newRunID("web", 1))
				testutil.RequireNoError(t, f.runStarter())
				f.expectCalls(pendingStartCalls, "SetPendingStart web/0")
			})
		})
	}
}
