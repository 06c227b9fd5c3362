package reconciler_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/prober"
	supervisorclient "berth/internal/supervisor/client"
	"berth/internal/supervisor/probe"
	"berth/test/testutil"
	"berth/test/testutil/resourcetest"
)

var readyProbeState = prober.State{Started: true, Ready: true}

// getRunState returns the last observed state of the run of pod "web" that has image.
func (f *fixture) getRunState(image string) lifecycle.RunState {
	f.reconcilePod("web")
	return f.launcher.inspected.getValue(image)
}

func (f *fixture) findEvent(kind pod.EventKind) pod.Event {
	f.t.Helper()
	events := testutil.MustGet(f.events.ListPodEvents("web"))
	index := slices.IndexFunc(events, func(event pod.Event) bool { return event.Kind == kind })
	if index < 0 {
		f.t.Fatalf("expected a %s event, got %+v", kind, events)
	}
	return events[index]
}

func (f *fixture) expectReadySince(description string, expected time.Time) {
	f.t.Helper()
	if state := f.getRunState("v1"); !state.Ready || !state.ReadySince.Equal(expected) {
		f.t.Fatalf("%s: expected ready since %v, got %+v", description, expected, state)
	}
}

func TestReadySince_WithoutProbes(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		startedAt := f.clock.Now()
		f.deployPod("web", newSpec("v1"))
		f.restartAgent()
		f.expectReadySince("after a restart of the agent", startedAt)
		f.supervisor.crashTask(newRunID("web", 1), supervisorapi.ReasonError, "")
		f.supervisor.restartTask(newRunID("web", 1))
		f.expectReadySince("after a restart of the process", f.clock.Now())
	})
}

func TestReadySince_PostStart(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		setPostStartDone := func(isDone bool) {
			f.supervisor.updateRun(newRunID("web", 1), func(run *supervisorapi.RunStatus) { run.Tasks[0].PostStartDone = isDone })
			f.reconcilePod("web")
		}
		spec := newSpec("v1")
		spec.Containers[0].PostStart = &pod.Action{Sleep: time.Minute}
		f.declarePod("web", spec)
		setPostStartDone(false)
		f.advanceTime(time.Minute)
		setPostStartDone(true)
		doneAt := f.clock.Now()
		f.advanceTime(time.Second)
		f.expectReadySince("after the handler", doneAt)
	})
}

func TestReadySince_ExcludesTimeWithoutProbes(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.declarePod("web", newProbedSpec())
		f.advanceTime(time.Minute)
		passedAt := f.clock.Now()
		f.setProbeState(1, prober.State{Started: true, Ready: true, ReadySince: passedAt})
		f.advanceTime(time.Second)
		f.expectReadySince("after the probe passed", passedAt)

		f.setProbeState(1, prober.State{Started: true, Ready: true, ReadySince: passedAt, Unconfirmed: true})
		f.expectReadySince("after one failure", f.clock.Now())
		f.setProbeState(1, prober.State{Started: true, Ready: true, ReadySince: passedAt})
		f.expectReadySince("after the next success", passedAt)

		f.clock.simulatePause(time.Minute)
		f.expectReadySince("after an overdue reconcile", f.clock.Now())
		f.advanceTime(time.Second)
		f.prober.resumedAt.Store(new(f.clock.Now()))
		f.expectReadySince("after an overdue probe", f.clock.Now())
		f.restartAgent()
		f.expectReadySince("after a restart of the agent", f.clock.Now())
	})
}

func TestPause_DoesNotExpireReadyDeadline(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v0"))
		f.declarePod("web", newProbedSpec())
		f.clock.simulatePause(2 * pod.DefaultReadyDeadline)
		f.reconcilePod("web")
		f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonNotReady)
	})
}

func TestClockStep_ChangesOnlyDisplayedTimes(t *testing.T) {
	for _, step := range []time.Duration{-10 * time.Minute, 10 * time.Minute} {
		runTest(t, func(t *testing.T, f *fixture) {
			f.deployPod("web", newSpec("v0"))
			startedAt := time.Now()
			f.declarePod("web", newProbedSpec())
			f.clock.stepWallClock(step)
			f.reconcilePod("web")
			status := f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonNotReady)
			testutil.AssertEqual(t, "start time", status.Containers[0].StartedAt.Sub(startedAt), step)

			changed := f.snapshots.Changed()
			f.advanceTime(time.Second)
			f.reconcilePod("web")
			testutil.AssertEqual(t, "channel of the next change", f.snapshots.Changed(), changed)

			f.advanceTime(pod.DefaultReadyDeadline - time.Second)
			f.expectUpdate("web", pod.UpdateRolledBack, pod.ReasonReadyDeadlineExceeded)
			testutil.AssertEqual(t, "event time", time.Until(f.findEvent(pod.EventRolledBack).Time), step)
		})
	}
}

func TestClockStep_DoesNotRepeatExitEvents(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.clock.stepWallClock(time.Hour)
		f.supervisor.crashTask(newRunID("web", 1), supervisorapi.ReasonError, "")
		testutil.AssertEqual(t, "event time", time.Until(f.findEvent(pod.EventCrashed).Time), time.Hour)
		f.clock.stepWallClock(time.Hour)
		f.restartAgent()
		testutil.AssertEqual(t, "Crashed events", len(f.events.listMessages("web", pod.EventCrashed)), 1)
	})
}

func TestFailures_AreListedAndRedacted(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		id := newRunID("web", 1)
		f.secrets.setValue(id, resourcetest.NewSecretSet(t, secretValue))
		startedAt := f.clock.Now()
		f.deployPod("web", newSpec("v1"))
		f.supervisor.crashTask(id, supervisorapi.ReasonUnhealthy, secretValue)
		f.supervisor.restartTask(id)
		f.supervisor.hostFault.Store(new("the disk is full"))
		f.supervisor.crashTask(id, supervisorapi.ReasonError, "")
		now := f.clock.Now()
		expected := []lifecycle.RunFailure{
			{StartedAt: startedAt, FinishedAt: now, Message: "container app was stopped: " + resourcetest.Redacted},
			{StartedAt: now, FinishedAt: now, Message: "container app exited with exit code 1", HostFault: "the disk is full"},
		}
		testutil.AssertDeepEqual(t, f.getRunState("v1").Failures, expected)

		// A supervisor that was upgraded in between has no list entry for the first failure.
		f.supervisor.updateRun(id, func(run *supervisorapi.RunStatus) { run.Tasks[0].RecentFailures = run.Tasks[0].RecentFailures[1:] })
		testutil.AssertDeepEqual(t, f.getRunState("v1").Failures, expected)
	})
}

func TestHostFault_DoesNotExpireReadyDeadline(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v0"))
		f.declarePod("web", newProbedSpec())
		f.supervisor.hostFault.Store(new("the disk is full"))
		f.reconcilePod("web")
		testutil.AssertEqual(t, "HasHostFault", f.getProbeTarget("web").HasHostFault(), true)
		f.advanceTime(2 * pod.DefaultReadyDeadline)
		testutil.AssertEqual(t, "run number", f.getStatus("web").RunNumber, 2)
	})
}

func TestProbes_UnansweredExecIsNotAResult(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.declarePod("web", newProbedSpec())
		for cause, expected := range map[error]bool{
			supervisorclient.ErrNotResponding: true, supervisorclient.ErrUnavailable: true, context.DeadlineExceeded: false,
		} {
			f.calls.setInterceptor("Exec", failWith(cause))
			err := f.getProbeTarget("web").Exec(t.Context(), []string{"true"})
			testutil.AssertEqual(t, cause.Error(), errors.Is(err, probe.ErrNotRun), expected)
		}
	})
}

func TestApplyPlan_StalledRequestTimesOut(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v0"))
		f.calls.setInterceptor("StopRun", blockUntilCanceled)
		f.declarePod("web", newSpec("v1"))
		f.calls.setInterceptor("StopRun", nil)
		f.advanceTime(time.Minute)
		f.expectUpdate("web", pod.UpdateCurrent, "")
	})
}

func TestApplyPlan_SlowActivationHasNoTimeout(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.calls.setInterceptor("StartRun", blockUntilCanceled)
		f.declarePod("web", newSpec("v1"))
		f.advanceTime(time.Hour)
		f.expectCallCount("StartRun", 1)
	})
}

func TestExits_NameRevisionOfReplacedRun(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		replaced := f.deployPod("web", newSpec("v1"))
		f.deployPod("web", newSpec("v2"))
		event := f.findEvent(pod.EventExited)
		testutil.AssertEqual(t, "revision", event.RevisionHash, replaced)
		testutil.AssertDeepEqual(t, event.Digests, map[string]string{"app": "digest-of-v1"})
	})
}

func TestCrashLoop_StartsAndEnds(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		const uptime = proveDuration
		id := newRunID("web", 1)
		getContainer := func() pod.ContainerStatus { return f.getStatus("web").Containers[0] }
		f.deployPod("web", newSpec("v1"))
		for crashIndex := range 3 {
			// The supervisor resets its backoff after such an uptime.
			f.supervisor.updateRun(id, func(run *supervisorapi.RunStatus) { run.Tasks[0].ConsecutiveFailures = 0 })
			f.supervisor.crashTask(id, supervisorapi.ReasonError, "")
			testutil.AssertEqual(t, "CrashLoop", getContainer().CrashLoop, crashIndex == 2)
			testutil.AssertEqual(t, "time until the restart", time.Until(*getContainer().NextRestartAt), time.Second)
			f.supervisor.restartTask(id)
			testutil.AssertEqual(t, "NextRestartAt", getContainer().NextRestartAt, nil)
			f.advanceTime(uptime)
		}
		testutil.AssertEqual(t, "CrashLoop after the usual uptime", getContainer().CrashLoop, true)
		f.advanceTime(uptime)
		testutil.AssertEqual(t, "CrashLoop after twice that uptime", getContainer().CrashLoop, false)

		f.advanceTime(time.Hour)
		f.supervisor.updateRun(id, func(run *supervisorapi.RunStatus) { run.Tasks[0].ConsecutiveFailures = 0 })
		f.supervisor.crashTask(id, supervisorapi.ReasonError, "")
		testutil.AssertEqual(t, "CrashLoop after an isolated crash", getContainer().CrashLoop, false)
	})
}

func TestHasConnections_OnlyForStandby(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v0"))
		spec := newProbedSpec()
		spec.Policy.UpdateMode = pod.UpdateOverlap
		f.declarePod("web", spec)
		f.expectCallCount("HasConnections", 0)

		f.setProbeState(2, readyProbeState)
		testutil.AssertEqual(t, "without connections", f.getRunState("v0").HasConnections, false)
		f.network.connected.setValue(newRunID("web", 1), true)
		testutil.AssertEqual(t, "with connections", f.getRunState("v0").HasConnections, true)
		f.expectCallCount("HasConnections web/2", 0)

		f.advanceTime(time.Minute)
		f.expectUpdate("web", pod.UpdateCurrent, "")
		f.calls.resetCalls()
		f.reconcilePod("web")
		f.expectCallCount("HasConnections", 0)
	})
}

func TestHealthCheck_WarnsOrGates(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		setResult := func(runNumber int, result prober.HealthCheckState) {
			f.setProbeState(runNumber, prober.State{Started: true, Ready: true, HealthCheck: result})
		}
		failing := prober.HealthCheckState{Failing: true, FailureMessage: "output " + secretValue}
		f.secrets.setValue(newRunID("web", 1), resourcetest.NewSecretSet(t, secretValue))
		f.launcher.healthChecks.Store(&map[string]pod.Probe{"app": {Period: time.Minute}})
		f.deployPod("web", newSpec("v1"))
		testutil.AssertEqual(t, "period", f.getProbeTarget("web").HealthCheck.Period, time.Minute)
		testutil.AssertEqual(t, "result", f.getRunState("v1").HealthCheck, lifecycle.HealthCheckUnknown)

		setResult(1, failing)
		status := f.expectUpdate("web", pod.UpdateCurrent, "")
		if !status.Ready || len(status.Warnings) != 1 {
			t.Fatalf("expected a ready pod with 1 warning, got %+v", status)
		}
		testutil.AssertContains(t, status.Warnings[0], "container app: output "+resourcetest.Redacted)
		testutil.AssertEqual(t, "result", f.getRunState("v1").HealthCheck, lifecycle.HealthCheckFailing)
		setResult(1, prober.HealthCheckState{Passing: true})
		expectSlice(t, "warnings", f.getStatus("web").Warnings)

		f.declarePod("web", newSpec("v2"))
		testutil.AssertContains(t, f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonNotReady).Message, "HEALTHCHECK has not passed yet")
		setResult(2, failing)
		expectSlice(t, "warnings", f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonNotReady).Warnings)
		setResult(2, prober.HealthCheckState{Passing: true})
		f.restartAgent()
		testutil.AssertEqual(t, "AlreadyHealthy", f.getProbeTarget("web").AlreadyHealthy, true)
		f.expectCallCount("TerminateUnhealthy", 0)
	})
}
