package reconciler_test

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/resource/unpack"
	"berth/test/testutil"
)

// fillDisk simulates a full disk whose main user is the run id.
func (f *fixture) fillDisk(id pod.RunID) {
	f.disk.filledBy.Store(&id)
	f.supervisor.hostFault.Store(new("the disk is full"))
}

func (f *fixture) freeDisk() {
	f.disk.filledBy.Store(nil)
	f.supervisor.hostFault.Store(nil)
}

func TestFullDisk_OwnDataIsFreedForTheUpdate(t *testing.T) {
	failures := map[string]error{"PrepareRevision": unpack.ErrNoSpace, "ProvisionRun": fmt.Errorf("mkdir: %w", syscall.ENOSPC)}
	for method, failure := range failures {
		t.Run(method, func(t *testing.T) {
			runTest(t, func(t *testing.T, f *fixture) {
				f.supervisor.deferStops.Store(true)
				f.deployPod("web", newSpec("v1"))
				f.fillDisk(newRunID("web", 1))
				f.calls.resetCalls()
				f.calls.setInterceptor(method, failWith(failure))
				hash := f.declarePod("web", newSpec("v2"))
				f.advanceTime(time.Minute)
				f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonWaitingForPreviousRun)
				f.freeDisk()
				f.calls.setInterceptor(method, nil)
				f.supervisor.completeStop(newRunID("web", 1))
				f.expectCallCount("StartRun", 1)
				testutil.AssertEqual(t, "revision", f.getStatus("web").RevisionHash, hash)
			})
		})
	}
}

func TestFullDisk_FilledByAnotherPodStopsNothing(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.fillDisk(newRunID("other", 1))
		f.calls.setInterceptor("PrepareRevision", failWith(unpack.ErrNoSpace))
		f.declarePod("web", newSpec("v2"))
		f.advanceTime(time.Hour)
		f.expectCallCount("StopRun", 0)
		testutil.AssertContains(t, strings.Join(f.getStatus("web").Warnings, "\n"), "the disk is full")

		f.freeDisk()
		f.calls.setInterceptor("PrepareRevision", nil)
		f.reconcilePod("web")
		f.expectCallCount("ProvisionRun", 2) // The end of the fault ends the backoff.
	})
}

func TestFullDisk_SetupErrorsKeepTheRun(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		id := newRunID("web", 1)
		f.deployPod("web", newSpec("v1"))
		f.fillDisk(newRunID("other", 1))
		for range 5 {
			f.supervisor.crashTask(id, supervisorapi.ReasonSetupError, "no space left on device")
			f.advanceTime(time.Second)
		}
		f.freeDisk()
		f.reconcilePod("web")
		f.restartAgent()
		f.expectCallCount("StopRun", 0)
	})
}

func TestFullDisk_StopSucceedsWithoutSync(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.supervisor.deferStops.Store(true)
		f.deployPod("web", newSpec("v1"))
		f.fillDisk(newRunID("web", 1))
		f.calls.setInterceptor("SyncRecord", failWith(syscall.ENOSPC))
		stop := f.startCall(func(ctx context.Context) error { return f.Stop(ctx, "web") })
		f.supervisor.completeStop(newRunID("web", 1))
		stop.expectSuccess()
	})
}

func TestFullDisk_RecoveredPodIsNotInACrashLoop(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		id := newRunID("web", 1)
		f.deployPod("web", newSpec("v1"))
		f.fillDisk(newRunID("other", 1))
		for range 3 {
			f.supervisor.crashTask(id, supervisorapi.ReasonError, "")
			f.supervisor.restartTask(id)
		}
		f.freeDisk()
		f.reconcilePod("web")
		testutil.AssertEqual(t, "crash loop", f.expectUpdate("web", pod.UpdateCurrent, "").Containers[0].CrashLoop, false)
	})
}

func TestDeploy_SkipsRunNumbersOfStoredLogs(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.logs.lastRunNumbers.setValue("web", 7)
		f.declarePod("web", newSpec("v1"))
		testutil.AssertEqual(t, "run number", f.getStatus("web").RunNumber, 8)
	})
}
