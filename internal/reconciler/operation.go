package reconciler

import (
	"context"
	"errors"
	"sync"
	"time"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/retry"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	supervisorclient "berth/internal/supervisor/client"
)

// operation runs one lifecycle.Operation in its own goroutine. It retries until the operation succeeds, is rejected or
// is canceled. It implements launcher.Progress.
type operation struct {
	key lifecycle.Operation
	// rejectable is set if a permanent error rejects the manifest. Otherwise every error is retried.
	rejectable bool
	cancel     context.CancelCauseFunc
	// retryNow ends the backoff. rerun restarts a completed operation whose result has disappeared.
	retryNow, rerun syncutil.Notifier
	// done is closed when the goroutine returns.
	done chan struct{}
	// onChange is called, with no lock held, after each change of status.
	onChange func()

	mu        sync.Mutex
	status    lifecycle.OperationStatus
	downloads map[string]pod.PullProgress
	warnings  []string
}

func newOperation(key lifecycle.Operation, rejectable bool, cancel context.CancelCauseFunc, onChange func()) *operation {
	return &operation{
		key: key, rejectable: rejectable, cancel: cancel, onChange: onChange, retryNow: syncutil.NewNotifier(),
		rerun: syncutil.NewNotifier(), done: make(chan struct{}), downloads: map[string]pod.PullProgress{},
	}
}

func (o *operation) updateStatus(update func()) {
	o.mu.Lock()
	update()
	o.mu.Unlock()
	o.onChange()
}

// SetMessage also clears the error of the previous attempt, because the wait that it describes can be long.
func (o *operation) SetMessage(message string) {
	o.updateStatus(func() {
		o.status.Progress = message
		if message != "" {
			clearError(&o.status)
		}
	})
}

// SetDownloaded records the progress of one download.
func (o *operation) SetDownloaded(item string, downloadedBytes, totalBytes int64) {
	o.updateStatus(func() {
		o.status.Progress = "downloading"
		o.downloads[item] = pod.PullProgress{DownloadedBytes: downloadedBytes, TotalBytes: totalBytes}
	})
}

func clearError(status *lifecycle.OperationStatus) {
	status.Error = ""
	status.Reason = ""
	status.OutOfSpace = false
}

// skipBackoff starts the next attempt now. It clears the last attempt's error, in o and in statuses, so that the command
// that asked for the retry does not report that error as its own result.
func (o *operation) skipBackoff(statuses map[lifecycle.Operation]lifecycle.OperationStatus) {
	o.mu.Lock()
	if !o.status.Rejected && (o.key.Kind == lifecycle.OpPrepare || o.key.Kind == lifecycle.OpProvision) {
		clearError(&o.status)
		status := statuses[o.key]
		clearError(&status)
		statuses[o.key] = status
	}
	o.mu.Unlock()
	o.retryNow.Notify()
}

// requestRerun repeats a completed operation.
func (o *operation) requestRerun() {
	o.mu.Lock()
	o.status.Done = false
	o.mu.Unlock()
	o.rerun.Notify()
}

func (o *operation) hasReturned() bool {
	select {
	case <-o.done:
		return true
	default:
		return false
	}
}

// retryUntilCanceled calls attempt with exponential backoff until ctx is done. After a success or a rejection it waits
// for requestRerun. onNewError is called for each retried error whose text differs from the previous one.
func (o *operation) retryUntilCanceled(ctx context.Context, attempt func() error, onNewError func(error)) {
	backoff := retry.NewBackoff(initialRetryDelay, maxRetryDelay)
	var lastMessage string
	for ctx.Err() == nil {
		err := attempt()
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, supervisorclient.ErrUnavailable) {
			continue // The next attempt blocks until the supervisor is connected.
		}
		rejected := o.rejectable && errdefs.IsPermanent(err)
		o.recordResult(err, rejected)
		if err == nil || rejected || o.key.Kind == lifecycle.OpPostLaunch {
			select {
			case <-o.rerun:
			case <-ctx.Done():
			}
		} else if err.Error() != lastMessage {
			lastMessage = err.Error()
			onNewError(err)
		}
		select {
		case <-time.After(backoff.Next()):
		case <-o.retryNow:
		case <-ctx.Done():
		}
	}
}

func (o *operation) recordResult(err error, rejected bool) {
	o.updateStatus(func() {
		clear(o.downloads)
		o.status = lifecycle.OperationStatus{Done: err == nil, Revision: o.status.Revision, Rejected: rejected}
		if err != nil {
			o.status.Error = err.Error()
			o.status.Reason = pod.ReasonOf(err)
			o.status.OutOfSpace = isOutOfSpace(err)
		}
	})
}
