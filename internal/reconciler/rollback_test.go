package reconciler_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/control"
	"berth/internal/api/supervisorapi"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/test/testutil"
)

// setIntent sets the intent of the pod web.
func (f *fixture) setIntent(desired lifecycle.Intent) {
	f.intents.setValue("web", desired)
	f.reconcilePod("web")
}

// deployManifests deploys and proves one revision of the pod web per image.
func (f *fixture) deployManifests(images ...string) {
	f.t.Helper()
	for _, image := range images {
		f.setIntent(newManifestIntent(image))
		f.advanceTime(time.Minute)
		f.expectUpdate("web", pod.UpdateCurrent, "")
	}
	f.calls.resetCalls()
}

func (f *fixture) expectRunningImage(image string) {
	f.t.Helper()
	container := f.getStatus("web").Containers[0]
	if !container.Running || container.Image != image || container.Digest != "digest-of-"+image {
		f.t.Fatalf("expected image %s to be running, got %+v", image, container)
	}
}

// startRollback requests a rollback of the pod web, and starts to wait for its result.
func (f *fixture) startRollback(number int) pendingCall {
	f.t.Helper()
	result, err := f.Rollback(f.t.Context(), "web", number)
	testutil.RequireNoError(f.t, err)
	return f.startCall(func(ctx context.Context) error { return f.WaitForRollback(ctx, "web", result.RevisionID) })
}

func (f *fixture) crashCurrentRun() {
	f.supervisor.crashTask(newRunID("web", f.getStatus("web").RunNumber), supervisorapi.ReasonError, "")
}

func expectErrorCode(t *testing.T, err error, expected control.ErrorCode) {
	t.Helper()
	if coded, ok := errors.AsType[*control.Error](err); !ok || coded.Code != expected {
		t.Fatalf("expected error code %s, got %v", expected, err)
	}
}

func TestRollback_WaitsForProofAndHoldsUntilRetry(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployManifests("v1", "v2", "v3")
		testutil.AssertEqual(t, "outcome", f.retryPod("web"), control.RetryNotNeeded)
		rollback := f.startRollback(0)
		rollback.expectBlocked()
		f.advanceTime(time.Minute)
		rollback.expectSuccess()
		f.expectCallCount("PrepareRevision", 0) // No tag is resolved.

		f.restartAgent()
		f.advanceTime(time.Hour)
		f.expectUpdate("web", pod.UpdateRolledBack, pod.ReasonRollbackRequested)
		f.expectRunningImage("v2")

		testutil.AssertEqual(t, "outcome", f.retryPod("web"), control.RetryStarted)
		testutil.RequireNoError(t, f.WaitForUpdate(t.Context(), "web"))
		f.expectRunningImage("v3")
	})
}

func TestRollback_RefusalChangesNothing(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployManifests("revoked", "v2", "v3")
		for number, code := range map[int]control.ErrorCode{
			1: control.CodeManifestRejected, 3: control.CodeRollbackRefused, 4: control.CodeRollbackRefused,
		} {
			_, err := f.Rollback(t.Context(), "web", number)
			expectErrorCode(t, err, code)
		}
		f.calls.setInterceptor("ReadManifest", failWith(errors.New("corrupt")))
		_, err := f.Rollback(t.Context(), "web", 2)
		expectErrorCode(t, err, control.CodeManifestUnavailable)
		f.advanceTime(time.Minute)
		f.expectCalls([]string{"SaveRecord", "Provision", "Stop"})
	})
}

func TestRollback_ReportsFailure(t *testing.T) {
	for name, test := range map[string]struct {
		provisionErr error
		afterRequest func(*fixture)
		message      string
	}{
		"crash":           {afterRequest: (*fixture).crashCurrentRun, message: "exit code 1"},
		"permanent error": {provisionErr: errdefs.Permanent(errors.New("manifest unknown")), message: "manifest unknown"},
		"transient error": {provisionErr: errors.New("connection refused"), message: "connection refused (Berth keeps retrying)"},
		"new manifest":    {afterRequest: func(f *fixture) { f.setIntent(newManifestIntent("v4")) }, message: "the rollback failed"},
		"other rollback":  {afterRequest: func(f *fixture) { f.startRollback(1) }, message: "superseded"},
		"stop":            {afterRequest: func(f *fixture) { testutil.RequireNoError(f.t, f.Stop(f.t.Context(), "web")) }, message: "stopped"},
	} {
		t.Run(name, func(t *testing.T) {
			runTest(t, func(t *testing.T, f *fixture) {
				f.deployManifests("v1", "v2", "v3")
				f.calls.setInterceptor("ProvisionRun", failWith(test.provisionErr))
				rollback := f.startRollback(2)
				if test.afterRequest != nil {
					test.afterRequest(f)
				}
				f.advanceTime(time.Minute)
				if len(rollback.result) == 0 {
					t.Fatalf("the call has not returned; status: %+v", f.getStatus("web"))
				}
				expectErrorText(t, <-rollback.result, test.message)
			})
		})
	}
}

func TestRollback_ProceedsOnFullDisk(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployManifests("v1", "v2")
		f.calls.setInterceptor("SyncRecord", failWith(errors.New("disk full")))
		result, err := f.Rollback(t.Context(), "web", 0)
		testutil.RequireNoError(t, err, f.WaitForRollback(t.Context(), "web", result.RevisionID))
		testutil.AssertContains(t, result.Warnings[0], "disk full")
		f.expectRunningImage("v1")
	})
}

func TestRollbackToken_IsAppliedOnce(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployManifests("revoked", "v2", "v3", "v4")
		setToken := func(token string) pod.Status {
			desired := newManifestIntent("v4")
			desired.RollbackToken = token
			f.setIntent(desired)
			f.advanceTime(time.Minute)
			status := f.getStatus("web")
			testutil.AssertEqual(t, "token", status.RollbackToken, token)
			return status
		}
		testutil.AssertContains(t, setToken("a:to=latest").RollbackError, "revision number")
		testutil.AssertContains(t, setToken(pod.FormatRollbackToken("b", 1)).RollbackError, "the key is revoked")
		f.expectRunningImage("v4")

		testutil.AssertEqual(t, "error", setToken("c").RollbackError, "")
		f.restartAgent()
		f.advanceTime(time.Minute)
		f.expectRunningImage("v3")
	})
}

func TestReadManifest_ByNumber(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployManifests("v1", "v2")
		testutil.AssertEqual(t, "manifest", testutil.MustGet(f.ReadManifest("web", 1)), "v1")
		_, err := f.ReadManifest("web", 3)
		expectErrorCode(t, err, control.CodeRevisionNotFound)
		if _, err := f.ReadManifest("db", 1); !errors.Is(err, pod.ErrNotFound) {
			t.Errorf("expected pod.ErrNotFound, got %v", err)
		}
	})
}

func TestRetry_DeploysRolledBackManifest(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployManifests("v1")
		f.setIntent(newManifestIntent("v2"))
		f.crashCurrentRun()
		f.advanceTime(time.Minute)
		f.expectUpdate("web", pod.UpdateRolledBack, pod.ReasonContainerFailed)

		testutil.AssertEqual(t, "outcome", f.retryPod("web"), control.RetryStarted)
		wait := f.startCall(func(ctx context.Context) error { return f.WaitForUpdate(ctx, "web") })
		wait.expectBlocked()
		f.expectRunningImage("v2")
		f.crashCurrentRun()
		f.advanceTime(time.Minute)
		expectErrorText(t, <-wait.result, "RolledBack: container app exited with exit code 1")

		testutil.RequireNoError(t, f.Stop(t.Context(), "web"))
		testutil.AssertEqual(t, "outcome", f.retryPod("web"), control.RetryDeferred)
		expectErrorText(t, f.WaitForUpdate(t.Context(), "web"), "stopped")
		testutil.RequireNoError(t, f.Start(t.Context(), "web"), f.WaitForUpdate(t.Context(), "web"))
		synctest.Wait()
		f.expectRunningImage("v2")
	})
}

func TestRetry_ManifestThatAdmissionRejects(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		desired := newManifestIntent("v1")
		desired.Spec = nil
		desired.RejectionMessage = "line 3: unknown field"
		f.setIntent(desired)
		_, err := f.Retry(t.Context(), "web")
		expectErrorCode(t, err, control.CodeManifestRejected)
		expectErrorText(t, err, "line 3: unknown field")
	})
}

func TestRollback_AdviceAfterTransientError(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployManifests("v1", "v2")
		startFailingRollback := func() {
			f.calls.setInterceptor("ProvisionRun", failWith(errors.New("connection refused")))
			rollback := f.startRollback(0)
			f.advanceTime(5 * time.Minute)
			expectErrorText(t, <-rollback.result, "repeat this command")
			f.calls.setInterceptor("ProvisionRun", nil)
		}
		startFailingRollback()
		result, err := f.Retry(t.Context(), "web")
		testutil.RequireNoError(t, err, f.WaitForUpdate(t.Context(), "web"))
		testutil.AssertEqual(t, "rollback canceled", result.CanceledRollback, true)
		f.advanceTime(5 * time.Minute)
		f.expectRunningImage("v2")

		startFailingRollback()
		rollback := f.startRollback(0)
		f.expectRunningImage("v1")
		f.advanceTime(time.Minute)
		rollback.expectSuccess()
	})
}
