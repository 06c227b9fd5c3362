package supervisor

import (
	"encoding/json"
	"net"
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/test/testutil"
)

// testAgent is the agent's end of a connection.
type testAgent struct {
	*testing.T
	conn    net.Conn
	decoder *json.Decoder
	// runs has the last received status of each run.
	runs map[pod.RunID]supervisorapi.RunStatus
}

func (f *fixture) connectAgent() *testAgent {
	agentConn, serverConn := net.Pipe()
	go f.server.serveConnection(serverConn)
	f.Cleanup(func() { _ = agentConn.Close() })
	return &testAgent{T: f.T, conn: agentConn, decoder: json.NewDecoder(agentConn), runs: map[pod.RunID]supervisorapi.RunStatus{}}
}

func (a *testAgent) readMessage() supervisorapi.Message {
	a.Helper()
	var message supervisorapi.Message
	testutil.RequireNoError(a, a.decoder.Decode(&message))
	for _, status := range message.Runs {
		a.runs[status.RunID] = status
	}
	for _, runID := range message.RemovedRuns {
		delete(a.runs, runID)
	}
	return message
}

func (a *testAgent) assertResponseCode(request supervisorapi.Request, expected supervisorapi.ErrorCode) {
	a.Helper()
	testutil.RequireNoError(a, json.NewEncoder(a.conn).Encode(request))
	for {
		if responses := a.readMessage().Responses; len(responses) > 0 {
			testutil.AssertEqual(a, "code for "+string(request.Method), responses[0].Code, expected)
			return
		}
	}
}

func TestSession_StatusPrecedesResponse(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		existing := f.startRun(newRunSpec(1, newMainTask("app")))
		agent := f.connectAgent()
		testutil.AssertEqual(f, "build ID", agent.readMessage().BuildID, f.server.buildID)
		testutil.AssertEqual(f, "phase in first message", agent.runs[existing.spec.RunID].Phase, pod.RunStarted)

		spec := newRunSpec(2, newMainTask("app"))
		agent.assertResponseCode(supervisorapi.Request{Method: supervisorapi.MethodCreateRun, Spec: &spec}, "")
		testutil.AssertEqual(f, "phase after create", agent.runs[spec.RunID].Phase, pod.RunCreated)
		agent.assertResponseCode(supervisorapi.Request{Method: supervisorapi.MethodStartRun, RunID: spec.RunID}, "")
		testutil.AssertEqual(f, "phase after start", agent.runs[spec.RunID].Phase, pod.RunStarted)
		agent.assertResponseCode(supervisorapi.Request{Method: supervisorapi.MethodRemoveRun, RunID: spec.RunID}, "")
		testutil.AssertEqual(f, "runs after remove", len(agent.runs), 1)
	})
}

func TestSession_ErrorCodes(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		runID := f.startRun(newRunSpec(1, newMainTask("app"))).spec.RunID
		unknownRunID := pod.RunID{Pod: "web", RunNumber: 9}
		agent := f.connectAgent()
		agent.assertResponseCode(supervisorapi.Request{Method: "future"}, supervisorapi.CodeUnknownMethod)
		agent.assertResponseCode(supervisorapi.Request{Method: supervisorapi.MethodCreateRun}, supervisorapi.CodeFailed)
		agent.assertResponseCode(supervisorapi.Request{Method: supervisorapi.MethodStopRun, RunID: unknownRunID}, supervisorapi.CodeRunNotFound)
		agent.assertResponseCode(supervisorapi.Request{Method: supervisorapi.MethodRemoveRun, RunID: unknownRunID}, "")
		for _, method := range []supervisorapi.Method{
			supervisorapi.MethodMarkStartupPassed, supervisorapi.MethodTerminateUnhealthy,
			supervisorapi.MethodExec, supervisorapi.MethodBuildExecCommand,
		} {
			agent.assertResponseCode(supervisorapi.Request{Method: method, RunID: runID, AttemptID: "web.1+app+5"}, supervisorapi.CodeNotRunning)
			agent.assertResponseCode(supervisorapi.Request{Method: method, RunID: unknownRunID}, supervisorapi.CodeNotRunning)
		}
		agent.assertResponseCode(supervisorapi.Request{
			Method: supervisorapi.MethodExec, RunID: runID, AttemptID: "web.1+app+0", Argv: []string{"false"}, Timeout: time.Second,
		}, supervisorapi.CodeFailed)
		agent.assertResponseCode(supervisorapi.Request{Method: supervisorapi.MethodPing}, "")
		for _, method := range []supervisorapi.Method{supervisorapi.MethodExec, supervisorapi.MethodBuildExecCommand} {
			withoutArgv := supervisorapi.Request{Method: method, RunID: runID, AttemptID: "web.1+app+0", Timeout: time.Second}
			agent.assertResponseCode(withoutArgv, supervisorapi.CodeFailed)
		}
	})
}

func TestShutdown_RejectsNewRuns(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		web := f.startRun(newRunSpec(1, newMainTask("app")))
		testutil.AssertEqual(f, "idle with a run", f.server.shutdownIfIdle(), false)
		f.server.runShutdown()
		f.assertRunPhase(web, pod.RunStopped)
		_, err := f.server.addRun(newRunSpec(2))
		testutil.AssertEqual(f, "error", err, supervisorapi.ErrShuttingDown)
	})
}
