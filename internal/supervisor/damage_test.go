package supervisor

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestRecovery_OneDamagedFileRestartsNothing(t *testing.T) {
	for _, name := range []string{"spec.json", "spec.json.bak", "status.json", "status.json.bak"} {
		runWithFixture(t, func(f *fixture) {
			stored := f.newStoredAttempt(supervisorapi.TaskRunning)
			stored.Scheduled = true
			runDir := f.storeRun(newRunSpec(1, newMainTask("app")), pod.RunStarted, stored)
			for _, original := range []string{filepath.Join(runDir, specFileName), filepath.Join(runDir, statusFileName)} {
				testutil.RequireNoError(f, fsutil.ReplaceFile(original+fsutil.BackupSuffix, testutil.MustGet(os.ReadFile(original))))
			}
			damaged := filepath.Join(runDir, name)
			expected := string(testutil.MustGet(os.ReadFile(damaged)))
			testutil.RequireNoError(f, os.Truncate(damaged, 7))
			f.recoverRuns()
			f.assertEvents("remove create start kill")
			testutil.AssertEqual(f, name, string(testutil.MustGet(os.ReadFile(damaged))), expected)
		})
	}
}

func TestRemoveOrphans_RestoresRunDirectory(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		web := f.startRun(newRunSpec(1, newMainTask("app")))
		testutil.RequireNoError(f, os.RemoveAll(web.dir))
		f.connectAgent().assertResponseCode(supervisorapi.Request{Method: supervisorapi.MethodRemoveOrphans}, "")
		testutil.AssertDeepEqual(f, testutil.MustGet(fsutil.ListNames(web.dir)),
			[]string{"spec.json", "spec.json.bak", "status.json", "status.json.bak"})
	})
}

func TestTask_DiskFaultDelaysStartWithoutEndingTask(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		spec := newTaskSpec("app", supervisorapi.KindMain, pod.RestartOnFailure)
		spec.MaxRestarts = new(1)
		app := f.startRun(newRunSpec(1, spec)).tasks[0]
		const failureCount = 12
		for attempt := 1; attempt <= failureCount; attempt++ {
			f.host.failOnce("create "+supervisorapi.FormatAttemptID(app.runSpec.RunID, "app", attempt), syscall.ENOSPC)
		}
		f.setDiskFault("the disk is full")
		f.exitProcess("web.1+app+0", 1)
		app.waitUntil(f.Context(), func(status *supervisorapi.TaskStatus) bool {
			return status.TransientFailureCount == failureCount || isDone(status)
		})
		synctest.Wait()
		f.assertTask(app, supervisorapi.TaskBackoff, supervisorapi.ReasonSetupError)

		f.setDiskFault("")
		f.advanceTime(diskPollInterval)
		f.assertTask(app, supervisorapi.TaskRunning, supervisorapi.ReasonSetupError)
		f.exitProcess(app.getStatus().AttemptID, 1)
		f.assertTask(app, supervisorapi.TaskDone, supervisorapi.ReasonError)
	})
}

func TestTask_ProbeGracePeriod(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		app := f.startRun(newRunSpec(1, newMainTask("app"))).tasks[0]
		app.failAttempt("web.1+app+0", supervisorapi.Termination{Reason: supervisorapi.ReasonUnhealthy}, 3*time.Second)
		f.advanceTime(3*time.Second - 1)
		f.assertEvents("kill")
		f.advanceTime(1)
		f.assertEvents("kill", "kill web.1+app+0")
	})
}

func TestTask_UnkillableProcessBlocksNoRemoval(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		web := f.startRun(newRunSpec(1, newMainTask("app")))
		f.host.findProcess("web.1+app+0").exitOnce.Do(func() {})
		testutil.RequireNoError(f, f.server.removeRun(web))
		synctest.Wait()
		testutil.AssertEqual(f, "exit code", web.tasks[0].getStatus().LastExit.Code, exitCodeKilled)
	})
}

func TestClassifyExit_OOMKillExplainsOnlySIGKILL(t *testing.T) {
	for code, expected := range map[int]supervisorapi.ExitReason{
		0: supervisorapi.ReasonCompleted, 1: supervisorapi.ReasonError, 137: supervisorapi.ReasonOOMKilled, 143: supervisorapi.ReasonError,
	} {
		testutil.AssertEqual(t, "reason", classifyExit(process.ExitStatus{Code: code}, nil, true).Reason, expected)
	}
}
