package retry_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/platform/retry"
	"berth/test/testutil"
)

func TestBackoff_DoublesUpToMaxDelay(t *testing.T) {
	backoff := retry.NewBackoff(time.Second, 5*time.Second)
	for range 2 {
		for i, expected := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 5 * time.Second, 5 * time.Second} {
			testutil.AssertEqual(t, "Next", backoff.Next(), expected)
			testutil.AssertEqual(t, "ComputeDelay", retry.ComputeDelay(time.Second, 5*time.Second, i+1), expected)
		}
		backoff.Reset()
	}
}

func TestBackoff_Jitter(t *testing.T) {
	backoff := retry.NewJitteredBackoff(time.Second, 2*time.Second)
	for _, base := range []time.Duration{time.Second, 1500 * time.Millisecond, 2 * time.Second, 2 * time.Second} {
		if delay := backoff.Next(); delay < base/2 || delay > base*3/2 {
			t.Errorf("Next() = %v, expected a delay within 50%% of %v", delay, base)
		}
	}
}

func TestBackoff_SleepReturnsWhenContextIsDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		backoff := retry.NewBackoff(time.Second, time.Minute)
		start := time.Now()
		testutil.AssertEqual(t, "first Sleep", backoff.Sleep(ctx), true)
		testutil.AssertEqual(t, "second Sleep", backoff.Sleep(ctx), false)
		testutil.AssertEqual(t, "elapsed time", time.Since(start), 2*time.Second)
	})
}

func TestComputeDelay_Bounds(t *testing.T) {
	for failureCount, expected := range map[int]time.Duration{-1: 0, 0: 0, 40: time.Minute, 65: time.Minute, math.MaxInt: time.Minute} {
		testutil.AssertEqual(t, "delay", retry.ComputeDelay(time.Second, time.Minute, failureCount), expected)
	}
}
