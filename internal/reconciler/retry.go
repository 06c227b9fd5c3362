package reconciler

import (
	"context"
	"errors"
	"fmt"

	"berth/internal/api/control"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// Retry deploys the pod's latest manifest again if it was rolled back, failed or was rejected, and skips the backoff of the
// pod's operations. It returns when the retry has begun, and returns an error if admission rejects the manifest again.
func (r *Reconciler) Retry(ctx context.Context, name pod.Name) (control.RetryResult, error) {
	var wasRetryable, wasRollingBack bool
	err := r.editRecord(ctx, name, func(record lifecycle.Record) lifecycle.Record {
		// This function runs in the pod's worker, so the snapshot is that of the previous reconcile.
		previous, _ := r.deps.Snapshots.Get(name)
		wasRetryable = record.IsRetryable() || record.Rejection != nil || previous.Status.Update == pod.UpdateRetrying
		wasRollingBack, _ = record.GetRollbackRequest()
		r.deps.Intents.InvalidateIntent(name)
		return record.RequestRetry()
	})
	if err != nil {
		return control.RetryResult{}, err
	}
	snapshot, exists := r.deps.Snapshots.Get(name)
	if !exists {
		return control.RetryResult{}, pod.NewNotFoundError(name)
	}
	if rejection := snapshot.Record.Rejection; rejection != nil && rejection.ByAdmission {
		message := fmt.Sprintf("the manifest is still rejected (%s): %s", snapshot.Status.Reason, rejection.Message)
		return control.RetryResult{}, wrapPodError(name, &control.Error{Code: control.CodeManifestRejected, Message: message})
	}
	isRollingBack, _ := snapshot.Record.GetRollbackRequest()
	result := control.RetryResult{
		Outcome: control.RetryStarted, CanceledRollback: wasRollingBack && !isRollingBack,
		Update: snapshot.Status.Update, Message: snapshot.Status.Message,
	}
	if !wasRetryable {
		result.Outcome = control.RetryNotNeeded
	} else if snapshot.Record.IsStopRequested() {
		result.Outcome = control.RetryDeferred
	}
	return result, nil
}

// WaitForUpdate returns nil when the pod is Current, and an error when its update has another result, is retrying an
// operation, or cannot proceed because the pod is stopped or deleted.
func (r *Reconciler) WaitForUpdate(ctx context.Context, name pod.Name) error {
	return r.waitUntil(ctx, name, func(snapshot PodSnapshot) (bool, error) {
		switch status := snapshot.Status; {
		case status.Update == pod.UpdateCurrent:
			return true, nil
		case status.Update == pod.UpdateRetrying:
			return false, fmt.Errorf("%s (Berth keeps retrying)", status.Message)
		case status.Update != pod.UpdateProgressing:
			return false, fmt.Errorf("%s: %s", status.Update, status.Message)
		case snapshot.Record.IsStopRequested() || snapshot.Record.IsTerminating():
			return false, errors.New("stopped or deleted before the update had a result")
		}
		return false, nil
	})
}

// resolveIntent returns the pod's intent. A new retry token has the effects of Retry that lie outside of the record: the
// manifest is admitted again, and the backoff of each operation is skipped.
func (w *worker) resolveIntent(record *lifecycle.Record, statuses operationStatuses) lifecycle.Intent {
	desired := w.deps.Intents.ResolveIntent(record)
	if !w.recordStored || desired.RetryToken == "" || desired.RetryToken == record.RetryToken {
		return desired
	}
	for _, op := range w.operations {
		op.skipBackoff(statuses)
	}
	w.deps.Intents.InvalidateIntent(w.name)
	return w.deps.Intents.ResolveIntent(record)
}
