package reconciler

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	supervisorclient "berth/internal/supervisor/client"
)

type operationStatuses = map[lifecycle.Operation]lifecycle.OperationStatus

func (w *worker) getOperationStatuses() operationStatuses {
	statuses := make(operationStatuses, len(w.operations))
	for key, op := range w.operations {
		op.mu.Lock()
		statuses[key] = op.status
		if key.Kind == lifecycle.OpPrepare {
			w.prepareWarnings = op.warnings
		}
		op.mu.Unlock()
	}
	return statuses
}

// retryFailedOperations ends the backoff of each operation that has an error in statuses.
func (w *worker) retryFailedOperations(statuses operationStatuses) {
	for key, op := range w.operations {
		if statuses[key].Error != "" {
			op.skipBackoff(statuses)
		}
	}
}

// sumDownloads returns the total progress of the pod's downloads, or nil if there are none.
func (w *worker) sumDownloads() *pod.PullProgress {
	var sum pod.PullProgress
	for _, op := range w.operations {
		op.mu.Lock()
		for _, download := range op.downloads {
			sum.DownloadedBytes += download.DownloadedBytes
			sum.TotalBytes += download.TotalBytes
		}
		op.mu.Unlock()
	}
	if sum == (pod.PullProgress{}) {
		return nil
	}
	return &sum
}

// syncOperations starts the planned operations and cancels the others. statuses is the input that the plan was computed
// from: an operation that was done then, and is still planned, has lost its result and is run again.
func (w *worker) syncOperations(ctx context.Context, planned []lifecycle.Operation, statuses operationStatuses, desired lifecycle.Intent) {
	w.cancelOperations(planned, launcher.SupersededError{NewSpec: desired.Spec})
	for _, key := range planned {
		if op := w.operations[key]; op == nil {
			w.startOperation(ctx, key, desired)
		} else if statuses[key].Done {
			op.requestRerun()
		}
	}
}

func (w *worker) cancelOperations(except []lifecycle.Operation, cause error) {
	for key, op := range w.operations {
		if !slices.Contains(except, key) {
			op.cancel(cause)
			delete(w.operations, key)
			w.canceledOperations = append(w.canceledOperations, op)
		}
	}
	w.canceledOperations = slices.DeleteFunc(w.canceledOperations, (*operation).hasReturned)
}

// mustWaitFor reports whether next must wait until the goroutine of a canceled operation has returned.
func mustWaitFor(next, canceled lifecycle.Operation) bool {
	return next.Kind == lifecycle.OpFinalize || canceled.Kind == lifecycle.OpFinalize ||
		next.RunNumber != 0 && next.RunNumber == canceled.RunNumber
}

func (w *worker) startOperation(ctx context.Context, key lifecycle.Operation, desired lifecycle.Intent) {
	ctx, cancel := context.WithCancelCause(ctx)
	// If the current instance cannot be provisioned, there is no other revision to keep, so only a retry can help.
	rejectable := key.Kind == lifecycle.OpPrepare || key.Kind == lifecycle.OpProvision && w.record.FindInstance(key.RunNumber) == w.record.Next
	op := newOperation(key, rejectable, cancel, w.requeuePod)
	w.operations[key] = op
	conflicting := slices.DeleteFunc(slices.Clone(w.canceledOperations), func(other *operation) bool { return !mustWaitFor(key, other.key) })
	attempt := w.newAttempt(op, desired)
	event := pod.Event{
		Pod: w.name, Kind: pod.EventRetrying, RevisionHash: w.record.IntentHash, Digests: w.runRevisions[key.RunNumber].digests,
		Application: w.record.Membership.Application,
	}
	if instance := w.record.FindInstance(key.RunNumber); instance != nil && key.RunNumber != 0 {
		event.RevisionHash = instance.IntentHash // The run of a rollback does not have the latest manifest.
	}
	w.goroutines.Go(func() {
		defer op.onChange()
		defer close(op.done)
		for _, other := range conflicting {
			<-other.done
		}
		op.retryUntilCanceled(ctx, func() error { return w.runAttempt(ctx, attempt) }, func(err error) {
			event.Message = err.Error()
			w.deps.Events.Record(event)
		})
	})
}

// runAttempt calls attempt and converts a panic to an error. The launcher counts each step in its own module, so only a
// failure outside of the steps is counted here.
func (w *worker) runAttempt(ctx context.Context, attempt func(context.Context) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			w.deps.Log.Error("operation panicked", "pod", w.name, "panic", cause, "stack", string(debug.Stack()))
		}
		if ctx.Err() == nil && !errors.Is(err, supervisorclient.ErrUnavailable) {
			w.deps.Metrics.RecordFailure(err)
		}
	}()
	return attempt(ctx)
}

// newAttempt returns a function that attempts op once. It captures its inputs, because the worker's record keeps changing.
func (w *worker) newAttempt(op *operation, desired lifecycle.Intent) func(context.Context) error {
	podLauncher := w.deps.Launcher
	id := w.getRunID(op.key.RunNumber)
	instance := w.record.FindInstance(id.RunNumber)
	var current *lifecycle.Revision
	if w.record.Current != nil {
		current = &w.record.Current.Revision
	}
	return func(ctx context.Context) error {
		switch op.key.Kind {
		case lifecycle.OpPrepare:
			prepared, err := podLauncher.PrepareRevision(ctx, id.Pod, desired, current, op)
			if err != nil {
				return err
			}
			context.AfterFunc(ctx, prepared.Release) // The operation is canceled when the record has the revision.
			op.updateStatus(func() {
				op.status.Revision = prepared.Revision
				op.warnings = prepared.Warnings
			})
			return nil
		case lifecycle.OpProvision:
			w.deps.Disk.ReleaseReserve()
			return podLauncher.ProvisionRun(ctx, id, instance, op)
		case lifecycle.OpPostLaunch:
			return podLauncher.RunPostLaunchSteps(ctx, id.Pod, &instance.Revision)
		case lifecycle.OpRelease:
			return podLauncher.ReleaseRun(ctx, id)
		case lifecycle.OpFinalize:
			return podLauncher.FinalizePod(ctx, id.Pod, current, op)
		}
		return fmt.Errorf("unknown operation kind %v", op.key.Kind)
	}
}
