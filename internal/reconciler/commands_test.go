package reconciler_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/control"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestCommands_UnknownPod(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		_, waitErr := f.Wait(ctx, "web")
		_, retryErr := f.Retry(ctx, "web")
		for command, err := range map[string]error{
			"Stop": f.Stop(ctx, "web"), "Start": f.Start(ctx, "web"), "Restart": f.Restart(ctx, "web"), "Retry": retryErr,
			"Wait": waitErr,
		} {
			if !errors.Is(err, pod.ErrNotFound) {
				t.Errorf("%s: expected pod.ErrNotFound, got %v", command, err)
			}
		}
	})
}

func TestStop_WaitsForExitAndPersistsUntilStart(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.supervisor.deferStops.Store(true)
		stop := f.startCall(func(ctx context.Context) error { return f.Stop(ctx, "web") })
		stop.expectBlocked()
		f.expectCallCount("SyncRecord web", 1)
		f.supervisor.completeStop(newRunID("web", 1))
		stop.expectSuccess()

		f.restartAgent()
		f.advanceTime(time.Hour)
		testutil.AssertEqual(t, "phase", f.getStatus("web").Phase, pod.PhaseStopped)
		expectErrorText(t, f.Restart(t.Context(), "web"), "berth start")
		_, err := f.Wait(t.Context(), "web")
		expectErrorText(t, err, "berth stop")

		testutil.RequireNoError(t, f.Start(t.Context(), "web"))
		f.expectCalls([]string{"Start"}, "StartRun web/1", "StartRun web/2")
	})
}

func TestStop_StoreErrors(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.calls.setInterceptor("SaveRecord", failWith(errors.New("disk full")))
		expectErrorText(t, f.Stop(t.Context(), "web"), "disk full")

		// A command that has failed is not applied later.
		f.calls.setInterceptor("SaveRecord", nil)
		f.advanceTime(time.Minute)
		f.expectCallCount("StopRun", 0)

		f.calls.setInterceptor("SyncRecord", failWith(errors.New("I/O error")))
		expectErrorText(t, f.Stop(t.Context(), "web"), "I/O error")
	})
}

func TestRestart_PreparesAgainAndReplacesRun(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.calls.resetCalls()
		testutil.RequireNoError(t, f.Restart(t.Context(), "web"))
		f.expectCalls([]string{"Prepare", "Provision", "Stop", "Start"},
			"PrepareRevision web v1", "ProvisionRun web/2", "StopRun web/1", "StartRun web/2")
	})
}

func TestRestart_FailureKeepsRun(t *testing.T) {
	for name, err := range map[string]error{"transient": errors.New("no address"), "permanent": errdefs.Permanent(errors.New("no address"))} {
		t.Run(name, func(t *testing.T) {
			runTest(t, func(t *testing.T, f *fixture) {
				f.deployPod("web", newSpec("v1"))
				f.calls.setInterceptor("ProvisionRun", failWith(err))
				expectErrorText(t, f.Restart(t.Context(), "web"), "no address")
				f.expectCallCount("StopRun", 0)
			})
		})
	}
}

func TestStart_IgnoresErrorOfEarlierAttempt(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.calls.setInterceptor("ProvisionRun", failWith(errors.New("port in use")))
		f.declarePod("web", newSpec("v1"))
		f.calls.setInterceptor("ProvisionRun", nil)
		testutil.RequireNoError(t, f.Start(t.Context(), "web"))
	})
}

func TestRetry_SkipsBackoff(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.calls.setInterceptor("PrepareRevision", failWith(errors.New("connection refused")))
		f.declarePod("web", newSpec("v1"))
		f.advanceTime(5 * time.Minute)
		f.calls.setInterceptor("PrepareRevision", nil)
		testutil.AssertEqual(t, "outcome", f.retryPod("web"), control.RetryStarted)
		synctest.Wait()
		testutil.AssertEqual(t, "ready", f.getStatus("web").Ready, true)
	})
}

func TestRetryToken_SkipsBackoff(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.calls.setInterceptor("PrepareRevision", failWith(errors.New("connection refused")))
		f.declarePod("web", newSpec("v1"))
		f.advanceTime(5 * time.Minute)
		f.calls.setInterceptor("PrepareRevision", nil)
		desired := f.intents.getValue("web")
		desired.RetryToken = "1"
		f.intents.setValue("web", desired)
		f.reconcilePod("web")
		testutil.AssertEqual(t, "ready", f.getStatus("web").Ready, true)
	})
}

func TestRetry_PreparesRejectedManifest(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.calls.setInterceptor("PrepareRevision", failWith(errdefs.Permanent(errors.New("no signature"))))
		f.declarePod("web", newSpec("v1"))
		_, err := f.Wait(t.Context(), "web")
		expectErrorText(t, err, "rejected: no signature")

		f.calls.setInterceptor("PrepareRevision", nil)
		testutil.AssertEqual(t, "outcome", f.retryPod("web"), control.RetryStarted)
		synctest.Wait()
		testutil.AssertEqual(t, "ready", f.getStatus("web").Ready, true)
	})
}

func TestWait_ReturnsExitCodeOfLatestRevision(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.declarePod("job", newJobSpec("v1"))
		var exitCode int
		wait := f.startCall(func(ctx context.Context) (err error) {
			exitCode, err = f.Wait(ctx, "job")
			return err
		})
		f.declarePod("job", newJobSpec("v2"))
		f.supervisor.finishRun(newRunID("job", 1), 0)
		wait.expectBlocked()
		f.supervisor.finishRun(newRunID("job", 2), 3)
		wait.expectSuccess()
		testutil.AssertEqual(t, "exit code", exitCode, 3)
		testutil.AssertEqual(t, "phase", f.expectUpdate("job", pod.UpdateFailed, pod.ReasonRunFailed).Phase, pod.PhaseFailed)

		f.restartAgent()
		f.expectCallCount("StartRun", 2)
	})
}

func TestWait_EndsWithContextOrRemoval(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := f.Wait(ctx, "web"); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("expected context.DeadlineExceeded, got %v", err)
		}
		f.deleteIntent("web")
		if _, err := f.Wait(t.Context(), "web"); !errors.Is(err, pod.ErrNotFound) {
			t.Fatalf("expected pod.ErrNotFound, got %v", err)
		}
	})
}
