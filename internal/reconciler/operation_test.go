package reconciler_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/internal/reconciler/launcher"
	"berth/test/testutil"
)

func TestOperation_Backoff(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.calls.setInterceptor("PrepareRevision", failWith(errors.New("connection refused")))
		f.declarePod("web", newSpec("v1"))
		f.advanceTime(200 * time.Second)
		expectSlice(t, "intervals", f.calls.listIntervals("PrepareRevision"), 250*time.Millisecond, 500*time.Millisecond,
			time.Second, 2*time.Second, 4*time.Second, 8*time.Second, 16*time.Second, 32*time.Second, time.Minute, time.Minute)
	})
}

func TestOperation_OneEventPerDistinctError(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.calls.setInterceptor("PrepareRevision", failWith(errors.New("connection refused")))
		f.declarePod("web", newSpec("v1"))
		f.advanceTime(5 * time.Minute)
		f.expectUpdate("web", pod.UpdateRetrying, pod.ReasonPrepareFailed)

		f.calls.setInterceptor("PrepareRevision", failWith(pod.WithReason(errors.New("HTTP 503"), pod.ReasonImagePullFailed)))
		f.advanceTime(5 * time.Minute)
		testutil.AssertEqual(t, "message", f.expectUpdate("web", pod.UpdateRetrying, pod.ReasonImagePullFailed).Message, "HTTP 503")

		f.calls.setInterceptor("PrepareRevision", nil)
		f.advanceTime(time.Minute + proveDuration)
		f.expectUpdate("web", pod.UpdateCurrent, "")
		expectSlice(t, "Retrying events", f.events.listMessages("web", pod.EventRetrying), "connection refused", "HTTP 503")
	})
}

func TestOperation_PermanentErrorRejectsNewRevision(t *testing.T) {
	for method, reason := range map[string]pod.Reason{"PrepareRevision": pod.ReasonPrepareFailed, "ProvisionRun": pod.ReasonProvisionFailed} {
		t.Run(method, func(t *testing.T) {
			runTest(t, func(t *testing.T, f *fixture) {
				hash := f.deployPod("web", newSpec("v1"))
				f.calls.resetCalls()
				f.calls.setInterceptor(method, failWith(errdefs.Permanent(errors.New("unsupported"))))
				f.declarePod("web", newSpec("v2"))
				f.advanceTime(time.Hour)
				if status := f.expectUpdate("web", pod.UpdateRejected, reason); !status.Ready || status.RevisionHash != hash {
					t.Fatalf("expected revision %s to keep serving, got %+v", hash, status)
				}
				f.expectCallCount(method, 1)
				expectSlice(t, "runs", f.launcher.ListRuns("web"), 1)
				expectSlice(t, "Rejected events", f.events.listMessages("web", pod.EventRejected), "unsupported")
				expectSlice(t, "Retrying events", f.events.listMessages("web", pod.EventRetrying))
			})
		})
	}
}

func TestOperation_PermanentErrorIsRetriedForCurrentRevision(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.calls.setInterceptor("ProvisionRun", failWith(errdefs.Permanent(errors.New("unsupported"))))
		f.supervisor.removeRun(newRunID("web", 1))
		f.advanceTime(time.Second)
		f.expectUpdate("web", pod.UpdateRetrying, pod.ReasonProvisionFailed)
		f.expectCallCount("ProvisionRun web/2", 3)

		f.calls.setInterceptor("ProvisionRun", nil)
		f.advanceTime(proveDuration)
		testutil.AssertEqual(t, "ready", f.expectUpdate("web", pod.UpdateCurrent, "").Ready, true)
	})
}

func TestOperation_NewerManifestCancelsPreparation(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		causes := make(chan error, 1)
		f.calls.setInterceptor("PrepareRevision web v1", func(ctx context.Context) error {
			<-ctx.Done()
			causes <- context.Cause(ctx)
			return errors.New("download interrupted")
		})
		f.declarePod("web", newSpec("v1"))
		newerSpec := newSpec("v2")
		f.deployPod("web", newerSpec)
		testutil.AssertEqual[error](t, "cause", <-causes, launcher.SupersededError{NewSpec: newerSpec})
		expectSlice(t, "Retrying events", f.events.listMessages("web", pod.EventRetrying))
		testutil.AssertEqual(t, "failure count", f.metrics.failureCount.Load(), 0)
	})
}

func TestOperation_CanceledPreparationReleasesItsContents(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		unblock := make(chan struct{})
		f.calls.setInterceptor("PrepareRevision web v1", blockUntilClosed(unblock))
		f.declarePod("web", newSpec("v1"))
		hash := f.deployPod("web", newSpec("v2"))
		close(unblock)
		synctest.Wait()
		testutil.AssertEqual(t, "revision", f.getStatus("web").RevisionHash, hash)
		testutil.AssertEqual(t, "unreleased revisions", f.launcher.unreleasedCount.Load(), 0)
	})
}

func TestOperation_ReleaseWaitsForCanceledProvision(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		unblock := make(chan struct{})
		f.calls.setInterceptor("ProvisionRun web/1", blockUntilClosed(unblock))
		f.declarePod("web", newSpec("v1"))
		f.deployPod("web", newSpec("v2")) // Run 2 does not conflict with run 1.
		f.expectCallCount("ReleaseRun", 0)
		close(unblock)
		synctest.Wait()
		f.expectCalls([]string{"Start", "Release"}, "StartRun web/2", "ReleaseRun web/1")
	})
}

func TestOperation_FinalizeWaitsForCanceledPreparation(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		unblock := make(chan struct{})
		f.calls.setInterceptor("PrepareRevision", blockUntilClosed(unblock))
		f.declarePod("web", newSpec("v1"))
		f.deleteIntent("web")
		f.advanceTime(time.Minute)
		f.expectCallCount("FinalizePod", 0)
		close(unblock)
		synctest.Wait()
		f.expectCalls([]string{"Finalize", "Delete"}, "FinalizePod web", "DeleteRecord web")
	})
}

func TestOperation_PreparationWaitsForCanceledFinalize(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		unblock := make(chan struct{})
		f.calls.setInterceptor("FinalizePod", blockUntilClosed(unblock))
		f.deleteIntent("web")
		f.advanceTime(time.Minute)
		f.calls.resetCalls()
		f.declarePod("web", newSpec("v2"))
		f.expectCalls([]string{"Prepare", "Provision"})
		close(unblock)
		synctest.Wait()
		f.expectCalls([]string{"Prepare", "Start", "Delete"}, "PrepareRevision web v2", "StartRun web/2")
	})
}

func TestOperation_PanicIsRetried(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.calls.setInterceptor("ProvisionRun", func(context.Context) error { panic("nil map") })
		f.declarePod("web", newSpec("v1"))
		testutil.AssertEqual(t, "message", f.expectUpdate("web", pod.UpdateRetrying, pod.ReasonProvisionFailed).Message, "panic: nil map")
		testutil.AssertEqual(t, "failure count", f.metrics.failureCount.Load(), 1)
		f.calls.setInterceptor("ProvisionRun", nil)
		f.advanceTime(proveDuration)
		f.expectUpdate("web", pod.UpdateCurrent, "")
	})
}

func TestOperation_FailedPostLaunchIsNotRetried(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.calls.setInterceptor("RunPostLaunchSteps", failWith(errors.New("exit code 1")))
		f.declarePod("web", newSpec("v1"))
		f.advanceTime(5 * time.Second)
		f.expectUpdate("web", pod.UpdateFailed, pod.ReasonHookFailed)
		f.expectCallCount("RunPostLaunchSteps", 1)
	})
}

func TestOperation_ProgressAppearsInStatus(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.calls.setInterceptor("PrepareRevision", failWith(errors.New("connection refused")))
		f.declarePod("web", newSpec("v1"))
		f.calls.setInterceptor("PrepareRevision", blockUntilCanceled)
		f.advanceTime(time.Second)
		f.expectUpdate("web", pod.UpdateRetrying, pod.ReasonPrepareFailed)

		progress := f.launcher.progress.getValue("web")
		progress.SetMessage("waiting for a lock")
		synctest.Wait()
		testutil.AssertEqual(t, "message", f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonPreparing).Message, "waiting for a lock")

		progress.SetDownloaded("first", 1, 10)
		progress.SetDownloaded("second", 2, 20)
		progress.SetDownloaded("first", 5, 10)
		synctest.Wait()
		testutil.AssertEqual(t, "pull", *f.getStatus("web").Pull, pod.PullProgress{DownloadedBytes: 7, TotalBytes: 30})
	})
}
