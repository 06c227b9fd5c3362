package supervisor

import (
	"errors"
	"strconv"
	"testing"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/test/testutil"
)

func newTransferSpec(runNumber int) supervisorapi.RunSpec {
	app := newMainTask("app")
	revision := strconv.Itoa(runNumber)
	app.TransferPolicy = &supervisorapi.TransferPolicy{Key: "app", Revision: revision, Digest: "digest-" + revision}
	return newRunSpec(runNumber, app)
}

func TestTransferProcess_AcrossTwoUpdates(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		current := f.startRun(newTransferSpec(1))
		for runNumber := 2; runNumber <= 3; runNumber++ {
			next := f.createRun(newTransferSpec(runNumber))
			f.host.takeEvents()
			f.stopRun(current)
			f.assertRunPhase(current, pod.RunStopped)
			next.requestStart()
			testutil.RequireNoError(f, f.server.removeRun(current), f.server.removeOrphans())
			f.advanceTime(0)
			f.assertEvents("start signal remove", "remove "+supervisorapi.FormatAttemptID(next.spec.RunID, "app", 0))
			status := next.tasks[0].getStatus()
			testutil.AssertEqual(f, "runs the original attempt", isRunningAttempt(&status, "web.1+app+0"), true)
			testutil.AssertEqual(f, "TransferredDigest", status.TransferredDigest, "digest-1")
			current = next
		}

		f.exitProcess("web.1+app+0", 1)
		f.assertEvents("start", "start web.3+app+1")
		status := current.tasks[0].getStatus()
		testutil.AssertEqual(f, "TransferredDigest after restart", status.TransferredDigest, "")
		testutil.AssertEqual(f, "has FirstFailure", status.FirstFailure != nil, false)
	})
}

func TestTransferProcess_Rejected(t *testing.T) {
	for name, configure := range map[string]func(f *fixture, next *supervisorapi.RunSpec){
		"no policy":      func(_ *fixture, next *supervisorapi.RunSpec) { next.Tasks[0].TransferPolicy = nil },
		"other key":      func(_ *fixture, next *supervisorapi.RunSpec) { next.Tasks[0].TransferPolicy.Key = "other" },
		"same revision":  func(_ *fixture, next *supervisorapi.RunSpec) { next.Tasks[0].TransferPolicy.Revision = "2" },
		"RejectTransfer": func(_ *fixture, next *supervisorapi.RunSpec) { next.Tasks[0].TransferPolicy.RejectTransfer = true },
		"other pod":      func(_ *fixture, next *supervisorapi.RunSpec) { next.RunID.Pod = "api" },
		"older run":      func(_ *fixture, next *supervisorapi.RunSpec) { next.RunID.RunNumber = 1 },
		"output failure": func(f *fixture, _ *supervisorapi.RunSpec) {
			f.host.failOnce("reattach web.2+app+0", errors.New("no FIFO"))
		},
		"started run": func(f *fixture, next *supervisorapi.RunSpec) { f.startRun(*next) },
	} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, func(f *fixture) {
				current := f.startRun(newTransferSpec(2))
				spec := newTransferSpec(3)
				configure(f, &spec)
				next := f.createRun(spec)
				f.stopRun(current)
				f.assertEvents("signal", "signal web.2+app+0 SIGTERM")
				testutil.AssertEqual(f, "TransferredDigest", next.tasks[0].getStatus().TransferredDigest, "")
			})
		})
	}
}

func TestTransferProcess_RepeatedAfterCrash(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		shared := f.newStoredAttempt(supervisorapi.TaskRunning)
		f.storeRun(newTransferSpec(2), pod.RunCreated, shared)
		shared.Scheduled = true
		shared.Termination = &supervisorapi.Termination{}
		f.storeRun(newTransferSpec(1), pod.RunStopping, shared)
		f.recoverRuns()
		f.assertEvents("create start signal kill remove")
		f.assertRunPhase(f.server.findRun(pod.RunID{Pod: "web", RunNumber: 1}), pod.RunStopped)
		f.assertTask(f.server.findRun(pod.RunID{Pod: "web", RunNumber: 2}).tasks[0], supervisorapi.TaskRunning, "")
	})
}
