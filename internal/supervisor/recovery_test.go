package supervisor

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/test/testutil"
)

// newStoredAttempt creates a process for attempt 0 of the task "app" in run 1, and returns a status that refers to it.
func (f *fixture) newStoredAttempt(phase supervisorapi.TaskPhase) supervisorapi.TaskStatus {
	const attemptID = "web.1+app+0"
	return supervisorapi.TaskStatus{
		Name: "app", Container: "app", Kind: supervisorapi.KindMain, Phase: phase, AttemptID: attemptID,
		ProcessID: f.host.addProcess(attemptID).ID(), PostStartDone: phase == supervisorapi.TaskRunning,
	}
}

// storeRun writes the files that an earlier supervisor would have left for a run with one task, and returns their directory.
func (f *fixture) storeRun(spec supervisorapi.RunSpec, phase pod.RunPhase, taskStatus supervisorapi.TaskStatus) string {
	f.Helper()
	runDir := filepath.Join(f.server.paths.SupervisorDir(), "runs", "boot", spec.RunID.String())
	status := supervisorapi.RunStatus{RunID: spec.RunID, Phase: phase, Tasks: []supervisorapi.TaskStatus{taskStatus}}
	testutil.RequireNoError(f,
		os.MkdirAll(runDir, 0o700),
		fsutil.ReplaceJSON(filepath.Join(runDir, "spec.json"), spec),
		fsutil.ReplaceJSON(filepath.Join(runDir, "status.json"), status),
	)
	return runDir
}

func (f *fixture) recoverRuns() {
	f.Helper()
	testutil.RequireNoError(f, f.server.loadRuns())
	f.server.resumeRuns()
	synctest.Wait()
}

func TestRecovery_FromEachPhase(t *testing.T) {
	recreated := []string{"create web.1+app+0", "start web.1+app+0"}
	restarted := []string{"create web.1+app+1", "start web.1+app+1"}
	for name, test := range map[string]struct {
		phase          supervisorapi.TaskPhase
		processLost    bool
		atMostOnce     bool
		expectedEvents []string
		expectedReason supervisorapi.ExitReason
	}{
		"creating":             {phase: "creating", expectedEvents: recreated},
		"created":              {phase: "created", expectedEvents: []string{"start web.1+app+0"}},
		"starting":             {phase: "starting"},
		"starting, lost":       {phase: "starting", processLost: true, expectedEvents: recreated},
		"starting, lost, once": {phase: "starting", processLost: true, atMostOnce: true, expectedReason: "ExitCodeLost"},
		"running":              {phase: "running"},
		"running, lost":        {phase: "running", processLost: true, expectedEvents: restarted, expectedReason: "ExitCodeLost"},
		"running, lost, once":  {phase: "running", processLost: true, atMostOnce: true, expectedReason: "ExitCodeLost"},
		"backoff":              {phase: "backoff", processLost: true, expectedEvents: restarted},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, func(f *fixture) {
				stored := f.newStoredAttempt(test.phase)
				stored.Scheduled = true
				if test.processLost {
					f.host.findProcess(stored.AttemptID).exitWith(process.ExitStatus{Lost: true})
				}
				spec := newRunSpec(1, newMainTask("app"))
				spec.Tasks[0].AtMostOnce = test.atMostOnce
				f.storeRun(spec, pod.RunStarted, stored)
				f.recoverRuns()
				f.assertEvents("create start signal", test.expectedEvents...)
				expectedPhase := supervisorapi.TaskRunning
				if test.atMostOnce {
					expectedPhase = supervisorapi.TaskDone
				}
				f.assertTask(f.server.findRun(spec.RunID).tasks[0], expectedPhase, test.expectedReason)
			})
		})
	}
}

func TestRecovery_StopKeepsDeadline(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		stored := f.newStoredAttempt(supervisorapi.TaskRunning)
		stored.Scheduled = true
		stored.Termination = &supervisorapi.Termination{Deadline: f.server.clock.Now().Add(time.Second), SignalSent: true}
		f.storeRun(newRunSpec(1, newMainTask("app")), pod.RunStopping, stored)
		f.recoverRuns()
		f.assertEvents("signal kill")
		f.advanceTime(time.Second)
		f.assertEvents("signal kill", "kill web.1+app+0")
	})
}

func TestRecovery_CorruptRunIsRemoved(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		runDir := f.storeRun(newRunSpec(1, newMainTask("app")), pod.RunStarted, f.newStoredAttempt(supervisorapi.TaskRunning))
		testutil.RequireNoError(f, os.WriteFile(filepath.Join(runDir, "status.json"), []byte("{"), 0o600))
		f.recoverRuns()
		f.assertEvents("remove", "remove web.1+app+0")
		testutil.AssertEqual(f, "run directories", len(testutil.MustGet(os.ReadDir(filepath.Dir(runDir)))), 0)
	})
}
