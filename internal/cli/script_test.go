package cli

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"berth/internal/api/control"
	"berth/internal/metadata"
	"berth/internal/platform/localsock"
	"berth/internal/pod"
	"berth/internal/state/eventlog"
	"berth/internal/state/layout"
	"berth/internal/state/podlog"
)

// TestScripts runs the berth command against a real control socket, log store and event log, with a fake backend. Each
// script's working directory is the state directory, and $STATE is the flag that selects it.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/vm",
		Setup: func(env *testscript.Env) error {
			for _, name := range []string{"BERTH_SANDBOX", metadata.HostEnv} {
				env.Setenv(name, os.Getenv(name))
			}
			env.Setenv("STATE", "--state-dir="+env.WorkDir)
			env.Setenv("TZ", "UTC")
			env.Values[fixtureKey{}] = &fixture{stateDir: env.WorkDir}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"set-report":   bindFixture((*fixture).setReport),
			"set-history":  bindFixture((*fixture).setHistory),
			"set-usage":    bindFixture((*fixture).setUsage),
			"stop-agent":   bindFixture((*fixture).stopAgent),
			"write-log":    bindFixture((*fixture).writeLog),
			"append-event": bindFixture((*fixture).appendEvent),
			"assert-exit":  assertExitCode,
			"wait-match":   waitForMatch,
		},
	})
}

type fixtureKey struct{}

// fixture is the state of one script.
type fixture struct {
	stateDir string
	// backend is nil while the agent is stopped.
	backend    *fakeBackend
	stopServer func()
}

// bindFixture converts a fixture method to a script command.
func bindFixture(method func(*fixture, *testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, _ bool, args []string) {
		method(ts.Value(fixtureKey{}).(*fixture), ts, args)
	}
}

// setReport implements "set-report FILE". It sets the agent's status document, and starts the agent if it is stopped.
func (f *fixture) setReport(ts *testscript.TestScript, args []string) {
	var report pod.Report
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(args[0])), &report))
	if f.backend != nil {
		f.backend.setReport(report)
		return
	}
	listener, err := localsock.Listen(f.stateDir, control.SocketName)
	ts.Check(err)
	ctx, cancel := context.WithCancel(context.Background())
	backend := &fakeBackend{report: report, changed: make(chan struct{})}
	var server sync.WaitGroup
	server.Go(func() { _ = control.Serve(ctx, listener, backend) })
	f.backend = backend
	f.stopServer = func() {
		cancel()
		server.Wait()
	}
	ts.Defer(f.stopServer)
}

// setHistory implements "set-history FILE". The agent must be running.
func (f *fixture) setHistory(ts *testscript.TestScript, args []string) {
	f.backend.mu.Lock()
	defer f.backend.mu.Unlock()
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(args[0])), &f.backend.history))
}

// stopAgent implements "stop-agent".
func (f *fixture) stopAgent(*testscript.TestScript, []string) {
	f.stopServer()
	f.backend = nil
}

// writeLog implements "write-log POD RUN CONTAINER ATTEMPT TEXT". TEXT may contain Go escape sequences.
func (f *fixture) writeLog(ts *testscript.TestScript, args []string) {
	runNumber, runErr := strconv.Atoi(args[1])
	attempt, attemptErr := strconv.Atoi(args[3])
	text, textErr := strconv.Unquote(`"` + args[4] + `"`)
	ts.Check(errors.Join(runErr, attemptErr, textErr))
	writer := podlog.NewWriter(layout.LogsDir(f.stateDir), pod.RunID{Pod: pod.Name(args[0]), RunNumber: runNumber}, args[2], 1<<20)
	ts.Defer(writer.Close)
	writer.SetAttempt(attempt)
	writer.Write(podlog.Stdout, []byte(text))
}

// appendEvent implements "append-event JSON".
func (f *fixture) appendEvent(ts *testscript.TestScript, args []string) {
	var event pod.Event
	ts.Check(json.Unmarshal([]byte(args[0]), &event))
	eventlog.Open(layout.EventsDir(f.stateDir)).Append(event)
}

// assertExitCode implements "assert-exit CODE COMMAND...", which runs COMMAND like "exec" and checks its exit code.
func assertExitCode(ts *testscript.TestScript, _ bool, args []string) {
	exitCode := 0
	if exitErr, ok := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...)); ok {
		exitCode = exitErr.ExitCode()
	}
	if strconv.Itoa(exitCode) != args[0] {
		ts.Fatalf("expected exit code %s, got %d", args[0], exitCode)
	}
}

// waitForMatch implements "wait-match PATTERN FILE", which polls FILE until its content matches PATTERN.
func waitForMatch(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[0])
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		content, _ := os.ReadFile(ts.MkAbs(args[1]))
		if pattern.Match(content) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("timed out waiting for %q in %s, which contains %q", pattern, args[1], strings.TrimSpace(string(content)))
		}
	}
}
