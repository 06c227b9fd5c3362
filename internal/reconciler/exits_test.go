package reconciler_test

import (
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/resourcetest"
)

func TestExits_RecordedOnce(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		id := newRunID("web", 1)
		expectCrashCount := func(expected int) {
			t.Helper()
			f.reconcilePod("web")
			testutil.AssertEqual(t, "Crashed events", len(f.events.listMessages("web", pod.EventCrashed)), expected)
		}
		f.deployPod("web", newSpec("v1"))
		f.supervisor.crashTask(id, supervisorapi.ReasonError, "")
		expectCrashCount(1)
		f.supervisor.restartTask(id)
		f.restartAgent()
		expectCrashCount(1)

		// This exit occurs while no agent runs.
		f.stopAgent()
		f.advanceTime(time.Second + time.Nanosecond)
		f.supervisor.crashTask(id, supervisorapi.ReasonError, "")
		f.restartAgent()
		expectCrashCount(2)
		f.restartAgent()
		expectCrashCount(2)
	})
}

func TestExits_StopIsNotACrash(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.deployPod("web", newSpec("v2"))
		expectSlice(t, "Exited events", f.events.listMessages("web", pod.EventExited), "exited with exit code 0")
		expectSlice(t, "Crashed events", f.events.listMessages("web", pod.EventCrashed))
	})
}

func TestExits_CauseIsRedacted(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		id := newRunID("web", 1)
		f.secrets.setValue(id, resourcetest.NewSecretSet(t, secretValue))
		f.declarePod("web", newSpec("v1"))
		f.supervisor.crashTask(id, supervisorapi.ReasonStartError, "cannot run "+secretValue)
		expected := "could not start: cannot run " + resourcetest.Redacted
		expectSlice(t, "Crashed events", f.events.listMessages("web", pod.EventCrashed), expected)
		testutil.AssertEqual(t, "message", f.expectUpdate("web", pod.UpdateFailed, pod.ReasonContainerFailed).Message,
			"container app "+expected+" (app: digest-of-v1)")
	})
}

func TestExits_RepeatedSetupErrorsRecreateRun(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		id := newRunID("web", 1)
		f.deployPod("web", newSpec("v1"))
		for range 2 {
			f.supervisor.crashTask(id, supervisorapi.ReasonSetupError, "missing bundle")
			f.supervisor.restartTask(id)
		}
		testutil.AssertEqual(t, "restart count", f.getStatus("web").Containers[0].RestartCount, 2)
		f.supervisor.crashTask(id, supervisorapi.ReasonSetupError, "missing bundle")
		f.expectCalls([]string{"Start", "Stop"}, "StartRun web/1", "StopRun web/1", "StartRun web/2")
	})
}
