package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/supervisor/driver"
	"berth/test/testutil"
)

func TestIsValidTransition(t *testing.T) {
	expected := map[supervisorapi.TaskPhase][]supervisorapi.TaskPhase{
		"idle":     {"creating", "running", "done"},
		"creating": {"creating", "created", "backoff", "done"},
		"created":  {"creating", "starting", "running", "done"},
		"starting": {"creating", "running", "backoff", "done"},
		"running":  {"backoff", "done"},
		"backoff":  {"idle", "done"},
		"done":     nil,
	}
	for from, targets := range expected {
		for to := range expected {
			testutil.AssertEqual(t, fmt.Sprintf("%s to %s", from, to), isValidTransition(from, to), slices.Contains(targets, to))
		}
	}
}

func TestClassifyExit(t *testing.T) {
	unhealthy := &supervisorapi.Termination{Reason: supervisorapi.ReasonUnhealthy, Cause: "liveness"}
	for _, test := range []struct {
		status      process.ExitStatus
		termination *supervisorapi.Termination
		oomKilled   bool
		expected    supervisorapi.Exit
	}{
		{expected: supervisorapi.Exit{Reason: supervisorapi.ReasonCompleted}},
		{oomKilled: true, expected: supervisorapi.Exit{Reason: supervisorapi.ReasonCompleted}},
		{status: process.ExitStatus{Code: 3}, expected: supervisorapi.Exit{Code: 3, Reason: supervisorapi.ReasonError}},
		{status: process.ExitStatus{Code: 137}, oomKilled: true, expected: supervisorapi.Exit{Code: 137, Reason: supervisorapi.ReasonOOMKilled}},
		{status: process.ExitStatus{Lost: true}, expected: supervisorapi.Exit{Code: 255, Reason: supervisorapi.ReasonExitCodeLost}},
		{termination: &supervisorapi.Termination{}, expected: supervisorapi.Exit{Reason: supervisorapi.ReasonStopped}},
		{termination: unhealthy, expected: supervisorapi.Exit{Reason: supervisorapi.ReasonUnhealthy, Cause: "liveness"}},
	} {
		testutil.AssertEqual(t, fmt.Sprintf("%+v", test), classifyExit(test.status, test.termination, test.oomKilled), test.expected)
	}
}

func TestTask_RestartPolicy(t *testing.T) {
	for name, test := range map[string]struct {
		policy          pod.RestartPolicy
		maxRestarts     *int
		exitCode        int
		expectedRestart bool
		expectedFailure bool
	}{
		"always, success":     {policy: pod.RestartAlways, expectedRestart: true, expectedFailure: true},
		"on failure, success": {policy: pod.RestartOnFailure},
		"on failure, error":   {policy: pod.RestartOnFailure, exitCode: 1, expectedRestart: true, expectedFailure: true},
		"never, error":        {policy: pod.RestartNever, exitCode: 1, expectedFailure: true},
		"no restarts left":    {policy: pod.RestartOnFailure, maxRestarts: new(0), exitCode: 1, expectedFailure: true},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, func(f *fixture) {
				app := newTaskSpec("app", supervisorapi.KindMain, test.policy)
				app.MaxRestarts = test.maxRestarts
				web := f.startRun(newRunSpec(1, app))
				f.exitProcess("web.1+app+0", test.exitCode)
				status := web.tasks[0].getStatus()
				testutil.AssertEqual(f, "restarted", isRunningAttempt(&status, "web.1+app+1"), test.expectedRestart)
				testutil.AssertEqual(f, "run finished", web.state.getStatus().Phase == pod.RunFinished, !test.expectedRestart)
				testutil.AssertEqual(f, "has FirstFailure", status.FirstFailure != nil, test.expectedFailure)
			})
		})
	}
}

func TestTask_RestartBackoff(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		app := f.startRun(newRunSpec(1, newMainTask("app"))).tasks[0]
		assertRestartDelay := func(expected time.Duration) {
			previous := app.getStatus()
			exitedAt := f.server.clock.Now()
			f.exitProcess(previous.AttemptID, 1)
			restarted := app.waitUntil(f.Context(), func(status *supervisorapi.TaskStatus) bool {
				return status.Attempt > previous.Attempt && status.Phase == supervisorapi.TaskRunning
			})
			testutil.AssertEqual(f, "delay after "+previous.AttemptID, restarted.StartedAt.Sub(exitedAt), expected)
		}
		for _, milliseconds := range []int{0, 100, 200, 400, 800, 1600, 3200, 6400, 12800, 25600, 51200, 60000, 60000} {
			assertRestartDelay(time.Duration(milliseconds) * time.Millisecond)
		}
		f.advanceTime(backoffResetAfter - time.Millisecond)
		assertRestartDelay(time.Minute)
		f.advanceTime(backoffResetAfter)
		assertRestartDelay(0)
		assertRestartDelay(100 * time.Millisecond)
		testutil.AssertEqual(f, "attempt of FirstFailure", app.getStatus().FirstFailure.Attempt, 0)
	})
}

func TestTask_StopDuringBackoff(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		web := f.startRun(newRunSpec(1, newMainTask("app")))
		f.exitProcess("web.1+app+0", 1)
		f.exitProcess("web.1+app+1", 1)
		f.assertTask(web.tasks[0], supervisorapi.TaskBackoff, supervisorapi.ReasonError)
		f.stopRun(web)
		f.assertRunPhase(web, pod.RunStopped)
		f.assertEvents("start", "start web.1+app+0", "start web.1+app+1")
	})
}

func TestTask_StartErrorIsRecordedAsExit(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.host.failOnce("create web.1+app+0", &driver.StartError{Err: errors.New("no such file")})
		f.host.failOnce("start web.1+app+1", errors.New("runtime killed"))
		web := f.startRun(newRunSpec(1, newMainTask("app")))
		f.assertTask(web.tasks[0], supervisorapi.TaskBackoff, supervisorapi.ReasonSetupError)
		f.assertEvents("kill", "kill web.1+app+1")
		firstFailure := web.tasks[0].getStatus().FirstFailure
		testutil.AssertEqual(f, "reason", firstFailure.Reason, supervisorapi.ReasonStartError)
		testutil.AssertEqual(f, "message", firstFailure.String(), "could not start: no such file")
	})
}

func TestTask_SetupErrorFailsCreateRun(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		diskFull := errors.New("disk full")
		f.host.failOnce("create web.1+second+0", diskFull)
		spec := newRunSpec(1, newMainTask("first"), newMainTask("second"))
		if err := f.server.waitUntilCreated(testutil.MustGet(f.server.addRun(spec))); !errors.Is(err, diskFull) {
			f.Errorf("expected %v, got %v", diskFull, err)
		}
		f.assertEvents("remove", "remove web.1+first+0", "remove web.1+second+0")
		f.assertRunPhase(f.createRun(spec), pod.RunCreated)
	})
}

func TestTask_ProcessDiesBeforeStart(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		web := f.createRun(newRunSpec(1, newMainTask("app")))
		f.exitProcess("web.1+app+0", 137)
		web.requestStart()
		f.advanceTime(0)
		f.assertEvents("create start", "create web.1+app+0", "create web.1+app+0", "start web.1+app+0")
		f.assertTask(web.tasks[0], supervisorapi.TaskRunning, "")
	})
}

func TestTask_PostStartFailure(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		strict := newTaskSpec("strict", supervisorapi.KindMain, pod.RestartNever)
		strict.PostStart = newExecAction("false")
		tolerant := newMainTask("tolerant")
		tolerant.PostStart = newExecAction("false")
		tolerant.IgnorePostStartFailure = true
		web := f.startRun(newRunSpec(1, tolerant, strict))
		f.assertEvents("signal", "signal web.1+strict+0 SIGTERM")
		testutil.AssertEqual(f, "PostStartDone", web.tasks[0].getStatus().PostStartDone, true)
		f.exitProcess("web.1+strict+0", 0)
		f.assertTask(web.tasks[1], supervisorapi.TaskDone, supervisorapi.ReasonPostStartFailed)
		cause := web.tasks[1].getStatus().LastExit.Cause
		testutil.AssertContains(f, cause, "postStart: ", "false exited with exit code 1")
		testutil.AssertEqual(f, "cause has the command's output", strings.Contains(cause, "private output"), false)
	})
}

func TestTask_UnhealthyAttemptRestarts(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		app := f.startRun(newRunSpec(1, newTaskSpec("app", supervisorapi.KindMain, pod.RestartOnFailure))).tasks[0]
		app.failAttempt("web.1+app+0", supervisorapi.Termination{Reason: supervisorapi.ReasonUnhealthy, Cause: "liveness"}, 0)
		f.advanceTime(testGracePeriod)
		f.assertEvents("signal kill", "signal web.1+app+0 SIGTERM", "kill web.1+app+0")
		f.assertTask(app, supervisorapi.TaskRunning, supervisorapi.ReasonUnhealthy)

		app.failAttempt("web.1+app+0", supervisorapi.Termination{Reason: supervisorapi.ReasonUnhealthy, Cause: "stale result"}, 0)
		f.advanceTime(testGracePeriod)
		f.assertEvents("signal kill")
	})
}

func TestTask_ExitHookArguments(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		app := newMainTask("app")
		app.ExitHook = &supervisorapi.ExitHook{Argv: []string{"hook"}}
		f.startRun(newRunSpec(1, app))
		f.exitProcess("web.1+app+0", 3)
		f.host.findProcess("web.1+app+1").Kill()
		f.advanceTime(0)
		f.assertEvents("helper", "helper hook 3 0", "helper hook -1 9")
	})
}

func TestTask_FailedRemovalIsRetried(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.host.failOnce("remove web.1+app+0", errors.New("cgroup busy"))
		web := f.startRun(newRunSpec(1, newTaskSpec("app", supervisorapi.KindMain, pod.RestartNever)))
		f.exitProcess("web.1+app+0", 0)
		testutil.RequireNoError(f, f.server.removeRun(web))
		f.assertEvents("remove", "remove web.1+app+0", "remove web.1+app+0")
	})
}
