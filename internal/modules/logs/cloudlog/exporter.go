package cloudlog

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"berth/internal/metadata"
	"berth/internal/platform/retry"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/state/podlog"
)

const (
	// batchDelay is the wait after a write to a log, which lets more lines join the batch.
	batchDelay           = time.Second
	initialRetryInterval = 500 * time.Millisecond
	maxRetryInterval     = time.Minute
)

// Options holds the paths and dependencies of an Exporter.
type Options struct {
	// LogsDir and EventsDir are podlog root directories. ProgressFile stores the cursors.
	LogsDir, EventsDir, ProgressFile string
	// Client must add the VM's access token to requests.
	Client      *http.Client
	GetIdentity func(context.Context) (metadata.Identity, error)
	// GetLogName returns a run's own log name, or "" for the default. A named log has the payload of Container-Optimized OS.
	GetLogName func(pod.RunID) string
	// GetApplication returns the application of a pod, or "".
	GetApplication func(pod.Name) pod.Name
	// OnProgress, if set, is called after a delivery has advanced the export position.
	OnProgress func()
	// Track wraps the delivery of one batch, for metrics.
	Track func(func() error) error
	Log   *slog.Logger
}

// Exporter exports logs while Run is running. Its other methods may be called concurrently at any time.
type Exporter struct {
	Options
	// logWritten triggers an export after batchDelay, and flushRequested triggers one immediately.
	logWritten, flushRequested syncutil.Notifier

	mu      sync.Mutex
	enabled bool
	// isSettingKnown is false until the first SetEnabled.
	isSettingKnown bool
	// progress is written only by Run, which therefore reads it without mu.
	progress progress
	// pendingPods is the round-robin queue of pods that may have unexported lines.
	pendingPods []pod.Name
	flushes     []*flushRequest
	// lastErr is the result of the last export attempt.
	lastErr error
}

// New returns a disabled Exporter. It opens no file or connection.
func New(opts Options) *Exporter {
	return &Exporter{Options: opts, logWritten: syncutil.NewNotifier(), flushRequested: syncutil.NewNotifier()}
}

// Run exports logs until ctx is done. It resumes from ProgressFile or, without one, starts with the lines written at since.
func (e *Exporter) Run(ctx context.Context, since time.Time) error {
	loaded := loadProgress(e.ProgressFile, since)
	e.mu.Lock()
	e.progress = loaded
	e.lastErr = nil
	e.mu.Unlock()
	e.saveProgress()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return e.watchLogs(ctx, e.LogsDir) })
	group.Go(func() error { return e.watchLogs(ctx, e.EventsDir) })
	group.Go(func() error { return e.runExportLoop(ctx) })
	return group.Wait()
}

func (e *Exporter) saveProgress() {
	if err := e.progress.saveToFile(e.ProgressFile); err != nil {
		e.Log.Debug("cannot save the export progress; a restart may resend log entries", "error", err)
	}
}

// watchLogs marks each pod whose logs below root change as pending, until ctx is done.
func (e *Exporter) watchLogs(ctx context.Context, root string) error {
	watcher, err := podlog.NewWatcher(root, "")
	if err != nil {
		return err
	}
	defer watcher.Close()
	var changedPod pod.Name // empty means any pod, so the first iteration marks all
	for {
		names := []pod.Name{changedPod}
		if changedPod == "" {
			names, err = podlog.ListPods(root)
			if err != nil {
				return err
			}
		}
		e.mu.Lock()
		e.markPending(names...)
		e.mu.Unlock()
		e.logWritten.Notify()

		changedPod, err = watcher.Wait(ctx)
		if err != nil {
			return err
		}
	}
}

// markPending appends the pods that are not queued yet to pendingPods. It requires e.mu.
func (e *Exporter) markPending(names ...pod.Name) {
	for _, name := range names {
		if !slices.Contains(e.pendingPods, name) {
			e.pendingPods = append(e.pendingPods, name)
		}
	}
}

func (e *Exporter) runExportLoop(ctx context.Context) error {
	backoff := retry.NewJitteredBackoff(initialRetryInterval, maxRetryInterval)
	for ctx.Err() == nil {
		hasMore, err := e.exportOnce(ctx)
		switch {
		case err != nil:
			e.sleepUnlessFlushed(ctx, backoff.Next())
		case hasMore:
			backoff.Reset()
		default:
			backoff.Reset()
			select {
			case <-e.logWritten:
				e.sleepUnlessFlushed(ctx, batchDelay)
			case <-e.flushRequested:
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}

func (e *Exporter) sleepUnlessFlushed(ctx context.Context, delay time.Duration) {
	select {
	case <-time.After(delay):
	case <-e.flushRequested:
	case <-ctx.Done():
	}
}

// exportOnce delivers one batch, and reports whether more pods are known to be pending. After a failure the batch is
// discarded, and the next call reads it from disk again.
func (e *Exporter) exportOnce(ctx context.Context) (hasMore bool, err error) {
	e.mu.Lock()
	names := e.pendingPods
	e.pendingPods = nil
	flushes := slices.Clone(e.flushes)
	e.mu.Unlock()
	if len(names) == 0 {
		return false, nil
	}
	b, err := e.exportBatch(ctx, names, flushes)

	e.mu.Lock()
	wasFailing := e.lastErr != nil
	e.lastErr = err
	progressChanged := false
	if err == nil {
		progressChanged = e.progress.applyBatch(b)
		// Requeue the pods that were not read before the pod that filled the batch.
		names = slices.Concat(names[len(b.readPods):], b.readPods[len(b.drainedPods):])
	}
	newlyPending := e.pendingPods
	e.pendingPods = names
	e.markPending(newlyPending...)
	e.mu.Unlock()
	if progressChanged {
		e.saveProgress()
		if e.OnProgress != nil {
			e.OnProgress()
		}
	}
	e.completeFlushes(flushes, b, err)

	if err != nil && !wasFailing && ctx.Err() == nil {
		e.Log.Warn("Cloud Logging export failed; logs stay on disk and are retried", "error", err)
	} else if err == nil && wasFailing {
		e.Log.Info("Cloud Logging export recovered")
	}
	return len(names) > 0, err
}

// exportBatch collects and delivers one batch from the pods in names. It includes partial lines of the pods in flushes.
func (e *Exporter) exportBatch(ctx context.Context, names []pod.Name, flushes []*flushRequest) (*batch, error) {
	flushing := map[pod.Name]bool{}
	for _, request := range flushes {
		flushing[request.name] = true
	}
	identity, err := e.GetIdentity(ctx)
	if err != nil {
		return nil, err
	}
	b, err := e.collectBatch(identity, names, flushing)
	if err != nil || len(b.entries) == 0 {
		return b, err
	}
	return b, e.Track(func() error { return e.deliverEntries(ctx, identity, b.entries) })
}

// deliverEntries writes entries. Rejected entries are resent once as text, and dropped if they are rejected again.
func (e *Exporter) deliverEntries(ctx context.Context, identity metadata.Identity, entries []entry) error {
	err := writeEntries(ctx, e.Client, identity, entries)
	if rejection, ok := errors.AsType[*rejectedEntriesError](err); ok {
		entries = rejection.selectRejected(entries)
		for i, rejectedEntry := range entries {
			if rejectedEntry.textFallback != nil {
				entries[i] = *rejectedEntry.textFallback
			}
		}
		err = writeEntries(ctx, e.Client, identity, entries)
	}
	if rejection, ok := errors.AsType[*rejectedEntriesError](err); ok {
		e.Log.Warn("log entries were dropped", "count", len(rejection.selectRejected(entries)), "error", err)
		return nil
	}
	return err
}
