package cloudlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/state/podlog"
)

// flushRequest is a pending call of Flush. It completes when an export that started after the call has drained the pod's logs.
type flushRequest struct {
	name pod.Name
	// progressed is notified after each delivered batch, which restarts the idle timeout.
	progressed syncutil.Notifier
	done       chan error
}

// SetEnabled records whether Run is running or about to start. While the Exporter is disabled, Flush returns
// immediately and ListUnsentRuns returns nothing.
func (e *Exporter) SetEnabled(enabled bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.enabled = enabled
	e.isSettingKnown = true
	if !enabled {
		for _, request := range e.flushes {
			request.done <- nil
		}
		e.flushes = nil
	}
}

// Flush blocks until all output and events of the pod name are delivered, or the Exporter is disabled. It fails immediately
// if Cloud Logging denies access, and otherwise when no batch has been delivered for idleTimeout.
func (e *Exporter) Flush(ctx context.Context, name pod.Name, idleTimeout time.Duration) error {
	request := &flushRequest{name: name, progressed: syncutil.NewNotifier(), done: make(chan error, 1)}
	e.mu.Lock()
	if !e.enabled {
		e.mu.Unlock()
		return nil
	}
	e.flushes = append(e.flushes, request)
	e.markPending(name)
	e.mu.Unlock()
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.flushes = slices.DeleteFunc(e.flushes, func(other *flushRequest) bool { return other == request })
	}()
	e.flushRequested.Notify()
	for {
		select {
		case err := <-request.done:
			return err
		case <-request.progressed:
		case <-time.After(idleTimeout):
			return fmt.Errorf("no batch was delivered to Cloud Logging within %v", idleTimeout)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// completeFlushes applies the result of one export, b or err, to the pending flushes. Only those in eligible, which were
// pending when the export started, can complete.
func (e *Exporter) completeFlushes(eligible []*flushRequest, b *batch, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var remaining []*flushRequest
	for _, request := range e.flushes {
		if err == nil {
			request.progressed.Notify()
		}
		hasResult := errors.Is(err, errAccessDenied) || err == nil && slices.Contains(b.drainedPods, request.name)
		if hasResult && slices.Contains(eligible, request) {
			request.done <- err
		} else {
			remaining = append(remaining, request)
		}
	}
	e.flushes = remaining
}

// ListUnsentRuns returns the run numbers of the pod name whose output is still to be exported, in ascending order. Before the first
// SetEnabled, the export counts as enabled if it was for the previous agent.
func (e *Exporter) ListUnsentRuns(name pod.Name) (runs []int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.enabled && (e.isSettingKnown || !e.hasProgressFile()) {
		return nil
	}
	ids, _ := podlog.ListLogs(e.LogsDir, name) // a log that cannot be listed cannot be exported either
	for _, id := range ids {
		if podlog.HasUnread(e.LogsDir, id, e.progress.cursors[logSource{ID: id}]) {
			runs = append(runs, id.Run.RunNumber)
		}
	}
	return slices.Compact(runs)
}
