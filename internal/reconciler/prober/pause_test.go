package prober

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/supervisor/probe"
	"berth/test/testutil"
)

// simulatePause advances the steady clock without firing a timer.
func (f *fixture) simulatePause(duration time.Duration) { f.pausedNanoseconds.Add(int64(duration)) }

func (f *fixture) advanceTime(duration time.Duration) State {
	f.SetTargets("web", []Target{f.target})
	time.Sleep(duration)
	synctest.Wait()
	return f.GetState(testKey)
}

func TestPause_DiscardsAttemptInFlight(t *testing.T) {
	for name, testCase := range map[string]struct {
		interrupt   func(*fixture)
		isDiscarded bool
	}{
		"no pause":                       {func(*fixture) {}, false},
		"scheduling delay":               {func(f *fixture) { f.simulatePause(100 * time.Millisecond) }, false},
		"pause shorter than the timeout": {func(f *fixture) { f.simulatePause(700 * time.Millisecond) }, true},
		"long pause":                     {func(f *fixture) { f.simulatePause(time.Minute) }, true},
		"suspended VM":                   {func(f *fixture) { f.wallOffsetNanoseconds.Add(int64(time.Hour)) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, func(f *fixture) {
				fake := f.addProbe(&f.target.Liveness, "check", true)
				fake.FailureThreshold = 1
				fake.hangs.Store(true)
				f.advanceTime(10*time.Second + 50*time.Millisecond)
				testCase.interrupt(f)
				fake.hangs.Store(false)
				testutil.AssertEqual(f, "Unhealthy", f.advanceTime(2*time.Second).Unhealthy, !testCase.isDiscarded)
			})
		})
	}
}

func TestGetResumedAt_OverdueProbe(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.addProbe(&f.target.Readiness, "check", true)
		f.advanceTime(time.Minute + time.Second)
		f.simulatePause(5 * time.Second)
		testutil.AssertEqual(f, "time after a pause that delayed no probe", f.GetResumedAt(), time.Time{})

		// The probe's goroutine has not run yet when the caller asks.
		f.simulatePause(time.Minute)
		resumedAt := f.clock.Now()
		testutil.AssertEqual(f, "time after a pause", f.GetResumedAt(), resumedAt)
		f.advanceTime(time.Minute)
		testutil.AssertEqual(f, "time a minute later", f.GetResumedAt(), resumedAt)
	})
}

func TestGetResumedAt_SlowProbeIsNoPause(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fake := f.addProbe(&f.target.Readiness, "check", true)
		fake.Timeout = time.Minute
		fake.hangs.Store(true)
		testutil.AssertContains(f, f.advanceTime(time.Hour).FailureMessage, "timed out")
		testutil.AssertEqual(f, "time", f.GetResumedAt(), time.Time{})
	})
}

func TestSchedule_IgnoresWallClockSteps(t *testing.T) {
	for _, step := range []time.Duration{-time.Hour, time.Hour} {
		runWithFixture(t, func(f *fixture) {
			f.wallOffsetNanoseconds.Add(int64(step))
			fake := f.addProbe(&f.target.Readiness, "check", true)
			fake.InitialDelay = 5 * time.Second
			f.assertStateAfter(4*time.Second, State{Started: true})
			f.wallOffsetNanoseconds.Add(int64(step))
			f.assertStateAfter(time.Minute, readyState)
			testutil.AssertEqual(f, "attempt count", fake.attemptCount.Load(), 6)
			testutil.AssertEqual(f, "GetResumedAt", f.GetResumedAt(), time.Time{})
		})
	}
}

func TestHostFault_DiscardsLivenessCommandFailures(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		var hasFault atomic.Bool
		f.target.HasHostFault = hasFault.Load
		fake := f.addProbe(&f.target.Liveness, "check", true)
		f.advanceTime(time.Second)

		hasFault.Store(true)
		fake.succeeds.Store(false)
		f.assertStateAfter(10*time.Minute, readyState)
		testutil.AssertEqual(f, "Unconfirmed", f.GetState(testKey).Unconfirmed, true)
		if attemptCount := fake.attemptCount.Load(); attemptCount > 80 {
			f.Errorf("expected about one attempt per period, got %d", attemptCount)
		}

		hasFault.Store(false)
		fake.succeeds.Store(true)
		if state := f.advanceTime(15 * time.Second); state.Unconfirmed {
			f.Errorf("expected a confirmed state, got %+v", state)
		}
		fake.succeeds.Store(false)
		testutil.AssertEqual(f, "Unhealthy after failures without a fault", f.advanceTime(time.Minute).Unhealthy, true)
	})
}

func TestHostFault_DiscardsUnansweredExec(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.addProbe(&f.target.Liveness, "check", false)
		f.target.Exec = func(ctx context.Context, _ []string) error {
			<-ctx.Done()
			return fmt.Errorf("%w: stalled", probe.ErrNotRun)
		}
		f.assertStateAfter(time.Hour, readyState)
	})
}

func TestReadySince_CoversContinuousReadiness(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fake := f.addProbe(&f.target.Readiness, "check", false)
		f.advanceTime(11 * time.Second)
		fake.succeeds.Store(true)
		readySince := f.advanceTime(5 * time.Second).ReadySince
		if delay := readySince.Sub(f.target.StartedAt); delay < 11*time.Second {
			f.Fatalf("expected ReadySince at least 11s after the start, got %v", delay)
		}

		fake.succeeds.Store(false)
		testutil.AssertEqual(f, "Unconfirmed below the threshold", f.advanceTime(10*time.Second).Unconfirmed, true)
		fake.succeeds.Store(true)
		testutil.AssertEqual(f, "state", f.advanceTime(10*time.Second), State{Started: true, Ready: true, ReadySince: readySince})

		fake.succeeds.Store(false)
		f.advanceTime(30 * time.Second)
		fake.succeeds.Store(true)
		testutil.AssertEqual(f, "ReadySince after the threshold", f.advanceTime(10*time.Second).ReadySince, readySince.Add(time.Minute))
	})
}

func TestReadySince_RestoredStateNeedsConfirmation(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.target.AlreadyReady = true
		fake := f.addProbe(&f.target.Readiness, "check", false)
		if state := f.advanceTime(15 * time.Second); !state.Ready || !state.Unconfirmed {
			f.Fatalf("expected an unconfirmed ready state, got %+v", state)
		}
		fake.succeeds.Store(true)
		if state := f.advanceTime(5 * time.Second); state.Unconfirmed || state.ReadySince.Sub(f.target.StartedAt) < 15*time.Second {
			f.Fatalf("expected a period that starts at the first success, got %+v", state)
		}
	})
}

func TestHostFault_ReadinessCommandStillCounts(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.target.HasHostFault = func() bool { return true }
		fake := f.addProbe(&f.target.Readiness, "check", true)
		f.assertStateAfter(time.Second, readyState)
		fake.succeeds.Store(false)
		testutil.AssertEqual(f, "Ready", f.advanceTime(time.Minute).Ready, false)
	})
}

func TestSupervisorStall_DiscardsTimeouts(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		var isStalled atomic.Bool
		isStalled.Store(true)
		f.target.WasStalledSince = func(time.Time) bool { return isStalled.Load() }
		fake := f.addProbe(&f.target.Liveness, "check", true)
		fake.StopGracePeriod = 3 * time.Second
		fake.hangs.Store(true)
		f.assertStateAfter(10*time.Minute, readyState)
		isStalled.Store(false)
		state := f.advanceTime(time.Minute)
		testutil.AssertEqual(f, "Unhealthy", state.Unhealthy, true)
		testutil.AssertEqual(f, "StopGracePeriod", state.StopGracePeriod, 3*time.Second)
	})
}
