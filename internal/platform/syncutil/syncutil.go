// Package syncutil provides coalescing notifications, a cancelable sleep and contexts with a grace period.
package syncutil

import (
	"context"
	"time"
)

// Notifier wakes the single goroutine that receives from it. Notifications that are pending together coalesce into one.
type Notifier chan struct{}

// NewNotifier returns a Notifier with no pending notification.
func NewNotifier() Notifier { return make(Notifier, 1) }

// Notify makes a notification pending. It never blocks.
func (n Notifier) Notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// Sleep blocks for duration or until ctx is done. It returns false if ctx is done.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// WithGracePeriod returns a context that is canceled gracePeriod after ctx is done, or when the CancelFunc is called.
func WithGracePeriod(ctx context.Context, gracePeriod time.Duration) (context.Context, context.CancelFunc) {
	graceCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(gracePeriod, cancel) })
	return graceCtx, func() {
		stop()
		cancel()
	}
}
