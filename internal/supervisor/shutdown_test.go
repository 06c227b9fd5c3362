package supervisor

import (
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/test/testutil"
)

// beginShutdown returns a channel that is closed when the supervisor would exit.
func (f *fixture) beginShutdown(limit time.Duration) <-chan struct{} {
	testutil.RequireNoError(f, supervisorapi.WriteShutdownLimit(f.server.paths, limit))
	done := make(chan struct{})
	go func() {
		defer close(done)
		f.server.runShutdown()
	}()
	synctest.Wait()
	return done
}

func TestShutdown_FitsPreemptionLimit(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		slow := newMainTask("slow")
		slow.PreStop = newExecAction("sleep", "1h")
		spec := newRunSpec(1, newTaskSpec("proxy", supervisorapi.KindSidecar, pod.RestartAlways), newMainTask("app"), slow)
		spec.StopGracePeriod = time.Hour
		web := f.startRun(spec)
		f.connectAgent() // It never disconnects.
		start := time.Now()
		done := f.beginShutdown(30 * time.Second)
		f.assertEvents("signal kill", "signal web.1+app+0 SIGTERM")
		f.advanceTime(18 * time.Second)
		f.assertEvents("signal kill", "signal web.1+slow+0 SIGTERM")
		f.advanceTime(2 * time.Second)
		f.assertEvents("signal kill", "kill web.1+app+0", "kill web.1+slow+0", "signal web.1+proxy+0 SIGTERM")
		f.advanceTime(2 * time.Second)
		f.assertEvents("signal kill", "kill web.1+proxy+0")
		f.assertRunPhase(web, pod.RunStopped)
		<-done
		testutil.AssertEqual(f, "duration", time.Since(start), 27*time.Second)
	})
}

func TestShutdown_KillTime(t *testing.T) {
	for name, test := range map[string]struct{ limit, laterLimit, expected time.Duration }{
		"no limit":               {expected: time.Hour},
		"ordinary stop":          {limit: 120 * time.Second, laterLimit: 120 * time.Second, expected: 100 * time.Second},
		"late preemption notice": {limit: 120 * time.Second, laterLimit: 30 * time.Second, expected: 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, func(f *fixture) {
				spec := newRunSpec(1, newMainTask("app"))
				spec.StopGracePeriod = time.Hour
				f.stopRun(f.startRun(spec)) // The limit also applies to a stop that has begun.
				start := time.Now()
				done := f.beginShutdown(test.limit)
				f.advanceTime(time.Second)
				testutil.RequireNoError(f, supervisorapi.WriteShutdownLimit(f.server.paths, test.laterLimit))
				<-f.host.findProcess("web.1+app+0").Done()
				testutil.AssertEqual(f, "time of SIGKILL", time.Since(start), test.expected)
				<-done
			})
		})
	}
}

func TestShutdown_WaitsForAgent(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		web := f.startRun(newRunSpec(1, newMainTask("app")))
		agent := f.connectAgent()
		agent.readMessage()
		done := f.beginShutdown(0)
		testutil.AssertEqual(f, "phase in the next message", agent.readMessage().Shutdown, supervisorapi.ShutdownStopping)
		f.exitProcess("web.1+app+0", 0)
		for phase := supervisorapi.ShutdownStopping; phase != supervisorapi.ShutdownStopped; {
			phase = agent.readMessage().Shutdown
		}
		testutil.AssertEqual(f, "run phase", agent.runs[web.spec.RunID].Phase, pod.RunStopped)
		start := time.Now()
		time.AfterFunc(3*time.Second, func() { _ = agent.conn.Close() })
		<-done
		testutil.AssertEqual(f, "wait for the agent", time.Since(start), 3*time.Second)
	})
}
