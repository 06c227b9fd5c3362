// Package retry provides exponential backoff and retry loops.
package retry

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// Policy configures retries with the delays of NewJitteredBackoff.
type Policy struct {
	InitialInterval time.Duration
	MaxInterval     time.Duration
	// MaxElapsedTime is the duration after which no new attempt starts. Zero means no limit.
	MaxElapsedTime time.Duration
	// IsRetryable reports whether err is transient.
	IsRetryable func(err error) bool
}

// RetryValue calls operation until it succeeds, fails with a non-retryable error, or MaxElapsedTime passes. If the
// deadline of ctx expires, it returns the last error that operation returned before the deadline, which is more
// informative than a timeout. If ctx is canceled, it returns context.Cause(ctx).
func (p Policy) RetryValue[T any](ctx context.Context, operation func() (T, error)) (T, error) {
	var lastErr error
	delays := &NewJitteredBackoff(p.InitialInterval, p.MaxInterval).delays
	result, err := backoff.Retry(ctx, func() (T, error) {
		result, err := operation()
		if ctx.Err() == nil {
			lastErr = err
		}
		if err != nil && !p.IsRetryable(err) {
			err = backoff.Permanent(err)
		}
		return result, err
	}, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(p.MaxElapsedTime))
	if err != nil && lastErr != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return result, lastErr
	}
	return result, backoff.LastError(err)
}

// Retry is RetryValue for an operation that returns only an error.
func (p Policy) Retry(ctx context.Context, operation func() error) error {
	_, err := p.RetryValue(ctx, func() (struct{}, error) { return struct{}{}, operation() })
	return err
}
