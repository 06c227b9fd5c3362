package manager

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"berth/internal/platform/syncutil"
)

// debounceDelay coalesces the triggers of a periodic task, and keeps its I/O from competing with a container's startup.
const debounceDelay = time.Second

// Scope is a Manager bound to one module ID. A module holds one, so it can count work only as its own.
type Scope struct {
	manager *Manager
	id      string
}

// NewScope returns the Scope of module id, which need not be registered yet.
func (m *Manager) NewScope(id string) Scope { return Scope{manager: m, id: id} }

// Log returns the manager's logger.
func (s Scope) Log() *slog.Logger { return s.manager.log }

// Go calls Manager.Go for the module.
func (s Scope) Go(work func(ctx context.Context) error) { s.manager.Go(s.id, work) }

// Track calls Manager.Track for the module, and marks the returned error as counted. When one module's work calls
// another's, a failure therefore counts only against the innermost module.
func (s Scope) Track(work func() error) error {
	if err := s.manager.Track(s.id, work); err != nil {
		return countedError{err}
	}
	return nil
}

// RecordSuccess counts work of the module that was timed elsewhere.
func (s Scope) RecordSuccess(duration time.Duration) { s.manager.recordWork(s.id, duration, nil) }

// RecordFailure counts a failure of the module that is not part of a tracked call, such as a failed background read.
// It ignores the errors that Track does.
func (s Scope) RecordFailure(err error) {
	if isFailure(err) {
		s.manager.recordFailure(s.id, err)
	}
}

// RunPeriodically calls task at startup, after each receive from trigger, and at least once per interval. Every call
// waits debounceDelay first. A failure is counted and logged, and is not retried before the next trigger or interval.
func (s Scope) RunPeriodically(interval time.Duration, trigger <-chan struct{}, task func(context.Context) error) {
	s.Go(func(ctx context.Context) error {
		var previousErr error
		for syncutil.Sleep(ctx, debounceDelay) {
			start := time.Now()
			err := task(ctx)
			if err == nil && isFailure(previousErr) {
				s.RecordSuccess(time.Since(start)) // This clears the module's last error.
			}
			previousErr = err
			if err != nil && ctx.Err() == nil {
				s.RecordFailure(err)
				s.Log().Warn("periodic task failed", "module", s.id, "error", err)
			}
			select {
			case <-trigger:
			case <-time.After(interval):
			case <-ctx.Done():
			}
		}
		return nil
	})
}

// countedError wraps an error that a module's metric already includes.
type countedError struct{ error }

func (e countedError) Unwrap() error { return e.error }

// isFailure reports whether err is a failure that no module has counted yet.
func isFailure(err error) bool {
	_, counted := errors.AsType[countedError](err)
	return err != nil && !counted && !errors.Is(err, context.Canceled)
}
