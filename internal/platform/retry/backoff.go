package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"

	"berth/internal/platform/syncutil"
)

// Backoff generates exponentially increasing delays. It is not safe for concurrent use.
type Backoff struct {
	delays backoff.ExponentialBackOff
}

// NewBackoff returns a Backoff without jitter. Its delays start at initial and double up to maxDelay.
func NewBackoff(initial, maxDelay time.Duration) *Backoff {
	return &Backoff{delays: backoff.ExponentialBackOff{InitialInterval: min(initial, maxDelay), MaxInterval: maxDelay, Multiplier: 2}}
}

// NewJitteredBackoff returns a Backoff for a service that many VMs share. Its base delay starts at initial and grows by
// a factor of 1.5 up to maxDelay. Each delay is randomized within 50% of the base delay, so it can exceed maxDelay.
func NewJitteredBackoff(initial, maxDelay time.Duration) *Backoff {
	return &Backoff{delays: backoff.ExponentialBackOff{
		InitialInterval:     initial,
		MaxInterval:         maxDelay,
		Multiplier:          backoff.DefaultMultiplier,
		RandomizationFactor: backoff.DefaultRandomizationFactor,
	}}
}

// Next returns the next delay and advances the sequence.
func (b *Backoff) Next() time.Duration { return b.delays.NextBackOff() }

// Reset restarts the sequence at the initial delay.
func (b *Backoff) Reset() { b.delays.Reset() }

// Sleep blocks for the next delay or until ctx is done. It returns false if ctx is done.
func (b *Backoff) Sleep(ctx context.Context) bool { return syncutil.Sleep(ctx, b.Next()) }

// ComputeDelay returns the delay after failureCount consecutive failures, for callers that store the count: 0 for no
// failure, initial for one, and twice as long for each further failure, up to maxDelay.
func ComputeDelay(initial, maxDelay time.Duration, failureCount int) time.Duration {
	if failureCount <= 0 {
		return 0
	}
	doublings := failureCount - 1
	if initial > maxDelay>>doublings {
		return maxDelay
	}
	return initial << doublings
}
