package supervisor

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/test/testutil"
)

// beginUpdate connects an agent that makes run 2 wait for run 1, which it stops. fakeHost fails each run of the starter.
func (f *fixture) beginUpdate() (agent *testAgent, next *run) {
	go f.server.servePendingStarts(f.Context())
	agent = f.connectAgent()
	previous := f.startRun(newRunSpec(1, newMainTask("app")))
	next = f.createRun(newRunSpec(2, newMainTask("app")))
	agent.assertResponseCode(supervisorapi.Request{Method: supervisorapi.MethodSetPendingStart, RunID: next.spec.RunID}, "")
	testutil.AssertEqual(f, "PendingStart", agent.runs[next.spec.RunID].PendingStart, true)
	f.stopRun(previous)
	return agent, next
}

func (a *testAgent) closeConnection() {
	_ = a.conn.Close()
	synctest.Wait()
}

// assertStarterCount checks how often the starter has run since the last call.
func (f *fixture) assertStarterCount(expected int) {
	f.Helper()
	events := strings.Join(f.host.takeEvents(), "\n")
	testutil.AssertEqual(f, "starter count", strings.Count(events, supervisorapi.StarterSubcommand), expected)
}

func TestPendingStart_WaitsForPreviousRun(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		agent, next := f.beginUpdate()
		agent.closeConnection()
		f.advanceTime(testGracePeriod - time.Second)
		f.assertStarterCount(0)
		f.exitProcess("web.1+app+0", 0)
		f.assertStarterCount(1)
		f.assertRunPhase(next, pod.RunCreated)

		f.advanceTime(initialStarterDelay)
		f.assertStarterCount(1)
		f.connectAgent()
		f.advanceTime(time.Hour)
		f.assertStarterCount(0)
	})
}

func TestPendingStart_WaitsForAgentToDisconnect(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		agent, next := f.beginUpdate()
		f.exitProcess("web.1+app+0", 0)
		f.advanceTime(time.Hour)
		f.assertStarterCount(0)
		next.requestStart()
		agent.closeConnection()
		f.assertStarterCount(1) // the started run has no route yet
	})
}

func TestPendingStart_Withdrawn(t *testing.T) {
	for name, withdraw := range map[string]func(f *fixture, next *run){
		"canceled": func(f *fixture, _ *run) { testutil.RequireNoError(f, f.server.setPendingStart(pod.RunID{Pod: "web"})) },
		"stopped":  (*fixture).stopRun,
		"removed":  func(f *fixture, next *run) { testutil.RequireNoError(f, f.server.removeRun(next)) },
		"shutdown": func(f *fixture, _ *run) { f.server.runShutdown() },
	} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, func(f *fixture) {
				agent, next := f.beginUpdate()
				withdraw(f, next)
				agent.closeConnection()
				f.advanceTime(time.Hour)
				f.assertStarterCount(0)
				testutil.AssertEqual(f, "PendingStart", next.state.getStatus().PendingStart, false)
			})
		})
	}
}

func TestPendingStart_ReplacesEarlierRequest(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		agent, replaced := f.beginUpdate()
		newest := f.createRun(newRunSpec(3, newMainTask("app"))).spec.RunID
		agent.assertResponseCode(supervisorapi.Request{Method: supervisorapi.MethodSetPendingStart, RunID: newest}, "")
		testutil.AssertEqual(f, "PendingStart of run 2", agent.runs[replaced.spec.RunID].PendingStart, false)
		testutil.AssertEqual(f, "PendingStart of run 3", agent.runs[newest].PendingStart, true)
		unknown := supervisorapi.Request{Method: supervisorapi.MethodSetPendingStart, RunID: pod.RunID{Pod: "web", RunNumber: 9}}
		agent.assertResponseCode(unknown, supervisorapi.CodeRunNotFound)
	})
}
