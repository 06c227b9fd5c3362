package retry_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/platform/retry"
	"berth/test/testutil"
)

func TestPolicy_StopConditions(t *testing.T) {
	errBusy := errors.New("busy")
	errDenied := errors.New("denied")
	policy := retry.Policy{
		InitialInterval: time.Second,
		MaxInterval:     2 * time.Second,
		MaxElapsedTime:  time.Minute,
		IsRetryable:     func(err error) bool { return !errors.Is(err, errDenied) },
	}
	blockUntilDone := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	returnError := func(err error) func(context.Context) error { return func(context.Context) error { return err } }
	for name, testCase := range map[string]struct {
		laterAttempts        func(context.Context) error // the first two attempts return errBusy
		timeout, cancelAfter time.Duration
		expected             error
		maxDuration          time.Duration
	}{
		"success":          {returnError(nil), time.Hour, time.Hour, nil, 4 * time.Second},
		"permanent error":  {returnError(errDenied), time.Hour, time.Hour, errDenied, 4 * time.Second},
		"max elapsed time": {returnError(errBusy), time.Hour, time.Hour, errBusy, time.Minute},
		"deadline":         {blockUntilDone, 10 * time.Second, time.Hour, errBusy, 10 * time.Second},
		"cancellation":     {blockUntilDone, time.Hour, 10 * time.Second, context.Canceled, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), testCase.timeout)
				defer cancel()
				defer time.AfterFunc(testCase.cancelAfter, cancel).Stop()
				start := time.Now()
				attemptCount := 0
				err := policy.Retry(ctx, func() error {
					attemptCount++
					if attemptCount < 3 {
						return errBusy
					}
					return testCase.laterAttempts(ctx)
				})
				testutil.AssertEqual(t, "error", err, testCase.expected)
				testutil.AssertEqual(t, "returned within maxDuration", time.Since(start) <= testCase.maxDuration, true)
			})
		})
	}
}
