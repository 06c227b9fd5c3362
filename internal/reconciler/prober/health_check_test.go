package prober

import (
	"testing"
	"time"

	"berth/test/testutil"
)

const healthCheckFailure = "the image's HEALTHCHECK: run check: exit code 1"

// addHealthCheck adds a HEALTHCHECK with the defaults of Docker.
func (f *fixture) addHealthCheck(succeeds bool) *fakeProbe {
	fake := f.addProbe(&f.target.HealthCheck, "check", succeeds)
	fake.Period = 30 * time.Second
	fake.Timeout = 30 * time.Second
	return fake
}

// assertHealthCheckAfter also checks that the result does not affect the rest of the State.
func (f *fixture) assertHealthCheckAfter(duration time.Duration, expected HealthCheckState) {
	f.Helper()
	f.assertStateAfter(duration, State{Started: true, Ready: true, HealthCheck: expected})
}

func TestHealthCheck_FirstSuccessIsSeenWithinSeconds(t *testing.T) {
	for _, startupDuration := range []time.Duration{0, time.Second, 14 * time.Second, 31 * time.Second} {
		runWithFixture(t, func(f *fixture) {
			fake := f.addHealthCheck(false)
			f.assertHealthCheckAfter(startupDuration, HealthCheckState{FailureMessage: healthCheckFailure})
			fake.succeeds.Store(true)
			f.assertHealthCheckAfter(min(5*time.Second, startupDuration/2+minHealthCheckPollInterval), HealthCheckState{Passing: true})
			fake.attemptCount.Store(0)
			f.assertHealthCheckAfter(5*time.Minute, HealthCheckState{Passing: true})
			testutil.AssertEqual(f, "attempt count after the success", fake.attemptCount.Load(), 10)
		})
	}
}

func TestHealthCheck_RetryLimitEndsPolling(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fake := f.addHealthCheck(false)
		failing := HealthCheckState{Failing: true, FailureMessage: healthCheckFailure}
		f.assertHealthCheckAfter(89*time.Second, HealthCheckState{FailureMessage: healthCheckFailure})
		f.assertHealthCheckAfter(time.Second, failing)
		if attemptCount := fake.attemptCount.Swap(0); attemptCount > 30 {
			f.Errorf("expected at most 30 attempts before the limit, got %d", attemptCount)
		}
		f.assertHealthCheckAfter(time.Hour, failing)
		testutil.AssertEqual(f, "attempt count after the limit", fake.attemptCount.Load(), 120)
		fake.succeeds.Store(true)
		f.assertHealthCheckAfter(30*time.Second, HealthCheckState{Passing: true})
	})
}

func TestHealthCheck_StartPeriod(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fake := f.addHealthCheck(false)
		fake.StartPeriod = 5 * time.Minute
		fake.StartInterval = time.Second
		f.assertHealthCheckAfter(time.Minute, HealthCheckState{FailureMessage: healthCheckFailure})
		fake.attemptCount.Store(0)
		f.assertHealthCheckAfter(time.Minute, HealthCheckState{FailureMessage: healthCheckFailure})
		testutil.AssertEqual(f, "attempt count in a minute of the start period", fake.attemptCount.Load(), 60)
		f.assertHealthCheckAfter(4*time.Minute-time.Second, HealthCheckState{FailureMessage: healthCheckFailure})
		f.assertHealthCheckAfter(time.Second, HealthCheckState{Failing: true, FailureMessage: healthCheckFailure})
	})
}

func TestHealthCheck_SuccessEndsStartPeriod(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fake := f.addHealthCheck(true)
		fake.StartPeriod = time.Hour
		f.assertHealthCheckAfter(0, HealthCheckState{Passing: true})
		fake.succeeds.Store(false)
		f.assertHealthCheckAfter(89*time.Second, HealthCheckState{Passing: true, FailureMessage: healthCheckFailure})
		f.assertHealthCheckAfter(time.Second, HealthCheckState{Failing: true, FailureMessage: healthCheckFailure})
	})
}

func TestHealthCheck_IntervalStartsAfterAttempt(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fake := f.addHealthCheck(true)
		f.advanceTime(0)
		fake.hangs.Store(true)
		const message = "the image's HEALTHCHECK: run check: timed out"
		f.assertHealthCheckAfter(179*time.Second, HealthCheckState{Passing: true, FailureMessage: message})
		f.assertHealthCheckAfter(time.Second, HealthCheckState{Failing: true, FailureMessage: message})
	})
}

func TestHealthCheck_RestoredResultHoldsUntilRetryLimit(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.target.AlreadyHealthy = true
		f.addHealthCheck(false)
		f.assertHealthCheckAfter(time.Minute, HealthCheckState{Passing: true, FailureMessage: healthCheckFailure})
		f.assertHealthCheckAfter(30*time.Second, HealthCheckState{Failing: true, FailureMessage: healthCheckFailure})
	})
}
