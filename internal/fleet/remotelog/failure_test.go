package remotelog

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"berth/internal/api/logentry"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakelogging"
)

func newFailure() Failure {
	return Failure{Instance: Instance{Name: "vm-1", Zone: testZone}, Name: "web", Revision: "bad", StartedAt: time.Now()}
}

func (f *fixture) writeRun(revision pod.Hash, runNumber int, lines ...string) {
	f.writeEvent(pod.EventLaunched, revision, runNumber)
	for _, line := range lines {
		f.writeEntry(line, withLabel(logentry.LabelRun, strconv.Itoa(runNumber)))
	}
}

func (f *fixture) assertFailedRun(failure Failure, expected ...string) {
	f.t.Helper()
	run, err := f.ReadFailedRun(f.t.Context(), failure)
	testutil.RequireNoError(f.t, err)
	testutil.AssertDeepEqual(f.t, listTexts(run.Lines), expected)
	f.assertWithinQuota()
}

func TestReadFailedRun_WaitsForIngestionOfThisAttempt(t *testing.T) {
	for _, edit := range []func(*Failure){
		func(*Failure) {},
		func(failure *Failure) { failure.Name = "shop" },
		func(failure *Failure) { failure.Revision = "" },
	} {
		runWithFixture(t, func(f *fixture) {
			f.writeRun("bad", 2, "earlier attempt")
			f.writeEvent(pod.EventRolledBack, "bad", 0)
			time.Sleep(5 * time.Second)
			failure := newFailure()
			edit(&failure)
			f.writeRun("bad", 3, "starting")
			f.server.SetReadOptions(fakelogging.ReadOptions{IngestionDelay: 12 * time.Second})
			f.writeEvent(pod.EventRolledBack, "bad", 0)
			f.writeRun("good", 4, "the restored revision")
			f.server.SetReadOptions(fakelogging.ReadOptions{IngestionDelay: 13 * time.Second})
			f.writeEntry("panic", withLabel(logentry.LabelRun, "3"))
			f.assertFailedRun(failure, "starting", "panic")
		})
	}
}

func TestReadFailedRun_IgnoresRemovedPodOfSameName(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.writeRun("good", 1, "removed pod")
		time.Sleep(time.Second)
		f.writeEvent(pod.EventRemoved, "", 0)
		failure := newFailure()
		var lines []string
		for i := range failureLineCount - 1 {
			lines = append(lines, strconv.Itoa(i))
		}
		f.writeRun("bad", 1, lines...)
		f.writeEvent(pod.EventFailed, "bad", 0)
		f.assertFailedRun(failure, lines...)
	})
}

func TestReadFailedRun_WithoutResultEvent(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		failure := newFailure()
		_, err := f.ReadFailedRun(f.t.Context(), failure)
		testutil.AssertEqual(t, "the error is ErrNotIngested", errors.Is(err, ErrNotIngested), true)

		f.writeRun("bad", 1, "never ready")
		f.assertFailedRun(failure, "never ready")
		failure.TimedOut = true
		start := time.Now()
		f.assertFailedRun(failure, "never ready")
		testutil.AssertEqual(t, "a timeout does not wait for ingestion", time.Since(start) < IngestionTimeout, true)

		f.writeEvent(pod.EventRejected, "bad", 0)
		_, err = f.ReadFailedRun(f.t.Context(), newFailure())
		testutil.AssertEqual(t, "the error is ErrNotLaunched", errors.Is(err, ErrNotLaunched), true)
	})
}
