package supervisor

import (
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/test/testutil"
)

func newSidecarTask(name string) supervisorapi.TaskSpec {
	return newTaskSpec(name, supervisorapi.KindSidecar, pod.RestartAlways)
}

func TestStartTasks_Order(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		proxy := newSidecarTask("proxy")
		proxy.WaitForStartupProbe = true
		first := newMainTask("first")
		first.PostStart = newExecAction("sleep", "1s")
		web := f.startRun(newRunSpec(1,
			newTaskSpec("init", supervisorapi.KindInit, pod.RestartOnFailure), proxy, first,
			newTaskSpec("script", supervisorapi.KindScript, pod.RestartNever), newMainTask("second"), newMainTask("third"),
		))
		f.assertEvents("create start", "create web.1+init+0", "start web.1+init+0")
		f.exitProcess("web.1+init+0", 1)
		f.assertEvents("start", "start web.1+init+1")
		f.exitProcess("web.1+init+1", 0)
		f.advanceTime(time.Hour)
		f.assertEvents("start", "start web.1+proxy+0")
		web.tasks[1].markStartupPassed("web.1+proxy+0")
		f.advanceTime(time.Second - time.Millisecond)
		f.assertEvents("start", "start web.1+first+0")
		f.advanceTime(time.Millisecond)
		f.assertEvents("start", "start web.1+script+0")
		f.exitProcess("web.1+script+0", 1)
		f.assertEvents("start", "start web.1+second+0", "start web.1+third+0")
	})
}

func TestStartTasks_InitFailureFinishesRun(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		web := f.startRun(newRunSpec(1, newTaskSpec("init", supervisorapi.KindInit, pod.RestartNever), newMainTask("app")))
		f.exitProcess("web.1+init+0", 1)
		f.assertRunPhase(web, pod.RunFinished)
		f.assertEvents("create", "create web.1+init+0")
	})
}

func TestRunTasks_MaxRuntime(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		spec := newRunSpec(1, newMainTask("app"))
		spec.MaxRuntime = time.Minute
		web := f.startRun(spec)
		f.advanceTime(time.Minute)
		f.assertEvents("signal", "signal web.1+app+0 SIGTERM")
		f.exitProcess("web.1+app+0", 0)
		f.assertRunPhase(web, pod.RunFinished)
		testutil.AssertEqual(f, "DeadlineExceeded", web.state.getStatus().DeadlineExceeded, true)
	})
}

func TestRunTasks_KeepRunningWithoutMain(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		spec := newRunSpec(1, newTaskSpec("script", supervisorapi.KindScript, pod.RestartNever))
		spec.KeepRunningWithoutMain = true
		web := f.startRun(spec)
		f.exitProcess("web.1+script+0", 0)
		f.assertRunPhase(web, pod.RunStarted)
	})
}

func TestStopTasks_Order(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		web := f.startRun(newRunSpec(1,
			newSidecarTask("logger"), newSidecarTask("proxy"), newMainTask("first"), newMainTask("second"),
			newTaskSpec("script", supervisorapi.KindStopScript, pod.RestartNever),
		))
		f.host.takeEvents()
		f.stopRun(web)
		f.assertEvents("start signal", "start web.1+script+0")
		f.exitProcess("web.1+script+0", 0)
		f.assertEvents("signal", "signal web.1+first+0 SIGTERM", "signal web.1+second+0 SIGTERM")
		f.exitProcess("web.1+first+0", 0)
		f.advanceTime(testGracePeriod - time.Millisecond)
		f.assertEvents("start signal kill")
		f.advanceTime(time.Millisecond)
		f.assertEvents("signal kill", "kill web.1+second+0", "signal web.1+proxy+0 SIGTERM")
		f.advanceTime(minKillDelay)
		f.assertEvents("signal kill", "kill web.1+proxy+0", "signal web.1+logger+0 SIGTERM")
		f.assertRunPhase(web, pod.RunStopping)
		f.exitProcess("web.1+logger+0", 0)
		f.assertRunPhase(web, pod.RunStopped)
		f.assertTask(web.tasks[3], supervisorapi.TaskDone, supervisorapi.ReasonStopped)
	})
}

func TestStopTasks_PreStopExceedsGracePeriod(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		app := newMainTask("app")
		app.PreStop = newExecAction("sleep", "1h")
		app.StopGracePeriod = new(5 * time.Second)
		app.StopSignal = "SIGQUIT"
		f.stopRun(f.startRun(newRunSpec(1, app)))
		f.assertEvents("exec signal kill", "exec web.1+app+0")
		f.advanceTime(5*time.Second + minKillDelay - time.Millisecond)
		f.assertEvents("signal kill", "signal web.1+app+0 SIGQUIT")
		f.advanceTime(time.Millisecond)
		f.assertEvents("signal kill", "kill web.1+app+0")
	})
}

func TestStopTasks_NeverStarted(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		script := newTaskSpec("script", supervisorapi.KindStopScript, pod.RestartNever)
		web := f.createRun(newRunSpec(1, newMainTask("first"), newMainTask("second"), script))
		f.assertEvents("create", "create web.1+first+0", "create web.1+second+0")
		f.stopRun(web)
		f.assertRunPhase(web, pod.RunStopped)
		f.assertEvents("create start signal remove", "remove web.1+first+0", "remove web.1+second+0")
	})
}
