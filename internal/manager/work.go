package manager

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"berth/internal/platform/retry"
)

const (
	initialRestartDelay = 100 * time.Millisecond
	maxRestartDelay     = 30 * time.Second
)

// Go runs work in a goroutine of the registered module id. Its context is canceled when the module quits, and NotifyQuit
// waits for it. If work returns an error or panics, the failure is counted and work is restarted with backoff. Go does
// nothing for a module that has quit.
func (m *Manager) Go(id string, work func(ctx context.Context) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.findEntryLocked(id); e == nil {
		m.log.Error("goroutine not started: module is not registered", "module", id)
	} else if e.ctx.Err() == nil {
		e.goroutines.Go(func() { m.runWithRestarts(e, work) })
	}
}

func (m *Manager) runWithRestarts(e *entry, work func(context.Context) error) {
	backoff := retry.NewBackoff(initialRestartDelay, maxRestartDelay)
	for {
		start := time.Now()
		err := m.recoverPanic(e.module.ID, func() error { return work(e.ctx) })
		if err == nil || e.ctx.Err() != nil {
			return
		}
		m.recordFailure(e.module.ID, err)
		m.log.Error("module goroutine failed; restarting with backoff", "module", e.module.ID, "error", err)
		if time.Since(start) > maxRestartDelay {
			backoff.Reset()
		}
		if !backoff.Sleep(e.ctx) {
			return
		}
	}
}

func (m *Manager) recordFailure(id string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.findEntryLocked(id); e != nil {
		e.metric.Failures++
		e.metric.LastErr = err
	}
}

// Track calls work on the caller's goroutine, counts it in the metric of module id, and returns its error. A panic is
// returned as an error. Two errors do not count as failures: context.Canceled, and one that a Scope has already counted.
func (m *Manager) Track(id string, work func() error) error {
	start := time.Now()
	err := m.recoverPanic(id, work)
	m.recordWork(id, time.Since(start), err)
	return err
}

func (m *Manager) recordWork(id string, duration time.Duration, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.findEntryLocked(id); e != nil {
		e.metric.Reconciles++
		e.metric.LastDuration = duration
		e.metric.LastErr = nil
		if isFailure(err) {
			e.metric.Failures++
			e.metric.LastErr = err
		}
	}
}

// recoverPanic calls fn and converts a panic to an error. The stack is only logged, because errors appear in the status.
func (m *Manager) recoverPanic(id string, fn func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			m.log.Error("module panicked", "module", id, "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	return fn()
}

// runWithTimeout waits for fn until ctx is done or the module's timeout expires. A goroutine cannot be killed, so an fn
// that ignores its context keeps running.
func (m *Manager) runWithTimeout(ctx context.Context, e *entry, fn func(context.Context) error) error {
	timeout := m.timeout
	if e.module.Timeout > 0 {
		timeout = e.module.Timeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("not done after %v: %w", timeout, context.DeadlineExceeded))
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- m.recoverPanic(e.module.ID, func() error { return fn(ctx) }) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
