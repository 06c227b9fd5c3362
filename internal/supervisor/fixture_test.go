package supervisor

import (
	"bytes"
	"cmp"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/clock"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

const testGracePeriod = 30 * time.Second

// fixture is a server with a fakeHost and a fake clock. Its methods return when the server has no runnable goroutine left.
type fixture struct {
	*testing.T
	host   *fakeHost
	server *server
	// wallOffset is the time.Duration by which stepWallClock has moved the wall clock.
	wallOffset *atomic.Int64
	diskFault  *atomic.Pointer[string]
}

// runWithFixture calls test in a synctest bubble. Afterwards it removes all runs, and fails if an attempt remains or if the
// server logged an error, such as an invalid transition.
func runWithFixture(t *testing.T, test func(f *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var errorLog bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&errorLog, &slog.HandlerOptions{Level: slog.LevelError}))
		host := newFakeHost()
		paths := layout.Layout{StateDir: t.TempDir(), RunDir: t.TempDir()}
		origin := time.Now()
		wallOffset := new(atomic.Int64)
		steadyClock := clock.New(clock.Sources{
			// The wall clock differs from that of package time, so any use of the latter for a stored time fails a test.
			ReadWall:      func() time.Time { return time.Now().Add(time.Hour + time.Duration(wallOffset.Load())) },
			ReadMonotonic: func() time.Duration { return time.Since(origin) },
		})
		instance := newServer(logger, options{paths: paths, bootID: "boot", clock: steadyClock}, host)
		diskFault := new(atomic.Pointer[string])
		instance.faults.describeDiskFault = func() string { return *cmp.Or(diskFault.Load(), new("")) }
		defer func() {
			for _, remaining := range instance.listRuns() {
				testutil.RequireNoError(t, instance.removeRun(remaining))
			}
			testutil.AssertEqual(t, "leaked attempts", strings.Join(testutil.MustGet(host.ListAttempts()), " "), "")
			testutil.AssertEqual(t, "error log", errorLog.String(), "")
		}()
		test(&fixture{T: t, host: host, server: instance, wallOffset: wallOffset, diskFault: diskFault})
	})
}

func newTaskSpec(name string, kind supervisorapi.TaskKind, policy pod.RestartPolicy) supervisorapi.TaskSpec {
	return supervisorapi.TaskSpec{Name: name, Container: name, Kind: kind, RestartPolicy: policy, StopSignal: "SIGTERM"}
}

func newMainTask(name string) supervisorapi.TaskSpec {
	return newTaskSpec(name, supervisorapi.KindMain, pod.RestartAlways)
}

func newRunSpec(runNumber int, tasks ...supervisorapi.TaskSpec) supervisorapi.RunSpec {
	return supervisorapi.RunSpec{
		RunID: pod.RunID{Pod: "web", RunNumber: runNumber}, Tasks: tasks, StopGracePeriod: testGracePeriod, MaxLogBytes: 1 << 20,
	}
}

func newExecAction(argv ...string) *pod.Action { return &pod.Action{Exec: argv} }

func (f *fixture) createRun(spec supervisorapi.RunSpec) *run {
	f.Helper()
	added, err := f.server.addRun(spec)
	testutil.RequireNoError(f, err)
	testutil.RequireNoError(f, f.server.waitUntilCreated(added))
	synctest.Wait()
	return added
}

func (f *fixture) startRun(spec supervisorapi.RunSpec) *run {
	f.Helper()
	added := f.createRun(spec)
	added.requestStart()
	synctest.Wait()
	return added
}

func (f *fixture) stopRun(target *run) {
	target.requestStop()
	synctest.Wait()
}

func (f *fixture) exitProcess(attemptID string, code int) {
	f.Helper()
	target := f.host.findProcess(attemptID)
	if target == nil {
		f.Fatalf("attempt %s does not exist", attemptID)
	}
	target.exitWith(process.ExitStatus{Code: code})
	synctest.Wait()
}

func (f *fixture) advanceTime(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func (f *fixture) stepWallClock(step time.Duration) { f.wallOffset.Add(int64(step)) }

// assertEvents checks, in any order, the events since the last call whose operation is in the space-separated operations.
func (f *fixture) assertEvents(operations string, expected ...string) {
	f.Helper()
	actual := slices.DeleteFunc(f.host.takeEvents(), func(event string) bool {
		operation, _, _ := strings.Cut(event, " ")
		return !slices.Contains(strings.Fields(operations), operation)
	})
	slices.Sort(actual)
	slices.Sort(expected)
	if !slices.Equal(actual, expected) {
		f.Errorf("events: expected %q, got %q", expected, actual)
	}
}

func (f *fixture) assertRunPhase(target *run, expected pod.RunPhase) {
	f.Helper()
	testutil.AssertEqual(f, "run phase", target.state.getStatus().Phase, expected)
}

// assertTask checks the phase of a task and the reason of its last exit, which is empty if there is none.
func (f *fixture) assertTask(target *task, expectedPhase supervisorapi.TaskPhase, expectedReason supervisorapi.ExitReason) {
	f.Helper()
	status := target.getStatus()
	var reason supervisorapi.ExitReason
	if status.LastExit != nil {
		reason = status.LastExit.Reason
	}
	testutil.AssertEqual(f, "task phase", status.Phase, expectedPhase)
	testutil.AssertEqual(f, "exit reason", reason, expectedReason)
}
