package supervisor

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/clock"
	"berth/internal/pod"
	"berth/internal/supervisor/driver"
	"berth/test/testutil"
)

func (f *fixture) setDiskFault(fault string) { f.diskFault.Store(&fault) }

func listFailedAttempts(status supervisorapi.TaskStatus) (attempts []int) {
	for _, failure := range status.RecentFailures {
		attempts = append(attempts, failure.Attempt)
	}
	return attempts
}

func TestTask_RecentFailures(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		web := f.startRun(newRunSpec(1, newMainTask("app")))
		app := web.tasks[0]
		var published supervisorapi.TaskStatus
		for attempt := range 10 {
			published = app.getStatus()
			f.exitProcess(published.AttemptID, attempt)
			f.advanceTime(maxRestartDelay)
		}
		testutil.AssertDeepEqual(f, listFailedAttempts(published), []int{1, 2, 3, 4, 5, 6, 7, 8})
		f.stopRun(web)
		f.advanceTime(testGracePeriod)
		f.assertTask(app, supervisorapi.TaskDone, supervisorapi.ReasonStopped)
		testutil.AssertDeepEqual(f, listFailedAttempts(app.getStatus()), []int{2, 3, 4, 5, 6, 7, 8, 9})
	})
}

func TestRecovery_KeepsRecentFailures(t *testing.T) {
	first := supervisorapi.Exit{Attempt: 0, Code: 1, Reason: supervisorapi.ReasonError}
	second := supervisorapi.Exit{Attempt: 1, Code: 1, Reason: supervisorapi.ReasonError}
	for name, stored := range map[string][]supervisorapi.Exit{"released supervisor": nil, "this supervisor": {first, second}} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, func(f *fixture) {
				spec := newRunSpec(1, newMainTask("app"))
				status := f.newStoredAttempt(supervisorapi.TaskRunning)
				status.Attempt = 2
				status.FirstFailure = &first
				status.LastExit = &second
				status.RecentFailures = stored
				f.storeRun(spec, pod.RunStarted, status)
				f.recoverRuns()
				f.exitProcess(status.AttemptID, 1)
				testutil.AssertDeepEqual(f, listFailedAttempts(f.server.findRun(spec.RunID).tasks[0].getStatus()), []int{0, 1, 2})
			})
		})
	}
}

func TestHostFault_Disk(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		app := f.startRun(newRunSpec(1, newMainTask("app"))).tasks[0]
		f.setDiskFault("full")
		f.exitProcess("web.1+app+0", 1)

		// The fault is gone before the unhealthy process exits.
		app.failAttempt("web.1+app+1", supervisorapi.Termination{Reason: supervisorapi.ReasonUnhealthy}, 0)
		synctest.Wait()
		f.setDiskFault("")
		f.advanceTime(testGracePeriod)
		f.exitProcess("web.1+app+2", 1)

		var faults []string
		for _, failure := range app.getStatus().RecentFailures {
			faults = append(faults, failure.HostFault)
		}
		testutil.AssertDeepEqual(f, faults, []string{"full", "full", ""})
	})
}

func TestHostFault_StartFailure(t *testing.T) {
	for name, test := range map[string]struct {
		err      error
		expected string
	}{
		"setup error":        {errors.New("crun was killed"), setupFault},
		"rejected limit":     {fmt.Errorf("write cpu.max: %w", syscall.EINVAL), ""},
		"missing executable": {&driver.StartError{Err: syscall.ENOENT}, ""},
		"failed fork":        {&driver.StartError{Err: syscall.EAGAIN}, setupFault},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, func(f *fixture) {
				f.host.failOnce("start web.1+app+0", test.err)
				app := f.startRun(newRunSpec(1, newMainTask("app"))).tasks[0]
				testutil.AssertEqual(f, "HostFault", app.getStatus().FirstFailure.HostFault, test.expected)
			})
		})
	}
}

func TestFaultDetector_Heartbeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		origin := time.Now()
		var stalledFor atomic.Int64
		steadyClock := clock.New(clock.Sources{
			ReadWall: time.Now, ReadMonotonic: func() time.Duration { return time.Since(origin) + time.Duration(stalledFor.Load()) },
		})
		detector := &faultDetector{clock: steadyClock, describeDiskFault: func() string { return "" }}
		startedAt := steadyClock.Now()
		time.Sleep(time.Hour)
		stopHeartbeat := detector.startHeartbeat()
		time.Sleep(time.Minute)
		testutil.AssertEqual(t, "fault without a stall", detector.describeFault(startedAt), "")

		stalledFor.Store(int64(minStallDuration))
		testutil.AssertEqual(t, "fault after a stall", detector.describeFault(startedAt), stallFault)
		stopHeartbeat()
		time.Sleep(time.Second)
		testutil.AssertEqual(t, "fault of a later process", detector.describeFault(steadyClock.Now()), "")
		testutil.AssertEqual(t, "fault in the grace period", detector.describeFault(startedAt), stallFault)
		time.Sleep(stallGracePeriod)
		testutil.AssertEqual(t, "fault after the grace period", detector.describeFault(startedAt), "")
	})
}

func TestClockStep_DoesNotAffectTimers(t *testing.T) {
	for _, step := range []time.Duration{10 * time.Minute, -10 * time.Minute} {
		runWithFixture(t, func(f *fixture) {
			spec := newRunSpec(1, newMainTask("app"))
			spec.MaxRuntime = time.Minute
			spec.Tasks[0].PreStop = newExecAction("sleep", "10s")
			web := f.startRun(spec)
			f.stepWallClock(step)
			f.exitProcess("web.1+app+0", 1)
			f.exitProcess("web.1+app+1", 1)
			f.stepWallClock(step)
			f.advanceTime(initialRestartDelay - 1)
			f.assertTask(web.tasks[0], supervisorapi.TaskBackoff, supervisorapi.ReasonError)
			f.advanceTime(1)
			f.assertTask(web.tasks[0], supervisorapi.TaskRunning, supervisorapi.ReasonError)

			f.advanceTime(spec.MaxRuntime - initialRestartDelay - 1)
			f.assertEvents("exec")
			f.advanceTime(1)
			f.assertEvents("exec signal", "exec web.1+app+2")
			f.stepWallClock(step)
			f.advanceTime(testGracePeriod - 1)
			f.assertEvents("signal kill", "signal web.1+app+2 SIGTERM")
			f.advanceTime(1)
			f.assertEvents("kill", "kill web.1+app+2")
		})
	}
}
