package supervisor

import (
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/test/testutil"
)

// startChain starts proxy, web and db, which ignore the stop signal. web depends on db through migrate, which has no run.
func (f *fixture) startChain() {
	for _, name := range []pod.Name{"proxy", "web", "db", "other"} {
		spec := newRunSpec(1, newMainTask("app"))
		spec.RunID.Pod = name
		spec.StopGracePeriod = time.Hour
		f.startRun(spec)
	}
	order := pod.StopOrder{"proxy": {"web"}, "web": {"migrate"}, "migrate": {"db"}}
	testutil.RequireNoError(f, supervisorapi.WriteStopOrder(f.server.paths, order))
}

func TestShutdown_StopsDependentsFirst(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.startChain()
		done := f.beginShutdown(0)
		f.advanceTime(time.Minute)
		f.assertEvents("signal kill", "signal proxy.1+app+0 SIGTERM", "signal other.1+app+0 SIGTERM")
		f.exitProcess("proxy.1+app+0", 0)
		f.assertEvents("signal kill", "signal web.1+app+0 SIGTERM")
		f.exitProcess("web.1+app+0", 0)
		f.assertEvents("signal kill", "signal db.1+app+0 SIGTERM")
		f.exitProcess("db.1+app+0", 0)
		f.exitProcess("other.1+app+0", 0)
		<-done
	})
}

func TestShutdown_SlowDependentLeavesHalfOfTheTime(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.startChain()
		done := f.beginShutdown(30 * time.Second)
		f.advanceTime(3 * time.Second)
		f.assertEvents("signal kill", "signal proxy.1+app+0 SIGTERM", "signal other.1+app+0 SIGTERM")
		f.advanceTime(6 * time.Second)
		f.assertEvents("signal kill", "signal web.1+app+0 SIGTERM")
		f.advanceTime(time.Second)
		f.assertEvents("signal kill", "signal db.1+app+0 SIGTERM")
		f.advanceTime(10 * time.Second)
		f.assertEvents("kill", "kill proxy.1+app+0", "kill web.1+app+0", "kill db.1+app+0", "kill other.1+app+0")
		<-done
	})
}
