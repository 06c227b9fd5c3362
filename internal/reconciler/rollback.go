package reconciler

import (
	"context"
	"errors"
	"fmt"

	"berth/internal/api/control"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// Rollback starts a rollback to the history entry number, or to the previous good revision if number is 0. An error means
// that the pod is unchanged.
func (r *Reconciler) Rollback(ctx context.Context, name pod.Name, number int) (control.RollbackResult, error) {
	var (
		result     control.RollbackResult
		requestErr error
	)
	err := r.editRecord(ctx, name, func(record lifecycle.Record) lifecycle.Record {
		record, result, requestErr = r.requestRollback(record, number)
		return record
	})
	if err != nil {
		return control.RollbackResult{}, err
	}
	if requestErr != nil {
		return control.RollbackResult{}, wrapPodError(name, requestErr)
	}
	if err := r.deps.Records.Sync(name); err != nil {
		result.Warnings = append(result.Warnings, fmt.Sprintf("a reboot cancels this rollback until the disk is writable: %v", err))
	}
	return result, nil
}

// WaitForRollback returns nil when the pod's latest rollback has proven the revision revisionID. It returns an error when
// that rollback has failed, or is retrying an operation.
func (r *Reconciler) WaitForRollback(ctx context.Context, name pod.Name, revisionID pod.Hash) error {
	return r.waitUntil(ctx, name, func(snapshot PodSnapshot) (bool, error) {
		inProgress, failure := snapshot.Record.GetRollbackRequest()
		switch current := snapshot.Record.Current; {
		case inProgress && snapshot.Status.Update == pod.UpdateRetrying:
			return false, fmt.Errorf("the rollback is incomplete: %s (Berth keeps retrying)\n"+
				"repeat this command to make the next attempt now, or cancel the rollback with `berth retry %s`", snapshot.Status.Message, name)
		case inProgress:
			return false, nil
		case failure != "":
			return false, fmt.Errorf("the rollback failed: %s", failure)
		case current == nil || current.ID() != revisionID:
			return false, errors.New("the rollback was superseded by another rollback or update")
		}
		return true, nil
	})
}

// applyRollbackToken returns record after the rollback that a new token in desired requests.
func (w *worker) applyRollbackToken(record lifecycle.Record, desired lifecycle.Intent) lifecycle.Record {
	if !record.NeedsRollbackToken(desired) {
		return record
	}
	var result control.RollbackResult
	number, err := pod.ParseRollbackToken(desired.RollbackToken)
	if err == nil {
		record, result, err = w.requestRollback(record, number)
	}
	if err != nil {
		w.deps.Log.Warn("rollback token refused", "pod", w.name, "error", err)
	}
	for _, warning := range result.Warnings {
		w.deps.Log.Warn("rollback token accepted with a warning", "pod", w.name, "warning", warning)
	}
	return record.AcceptRollbackToken(desired.RollbackToken, err)
}

// requestRollback returns record with a request to roll back to the entry that number selects. On error it returns record
// unchanged.
func (r *Reconciler) requestRollback(record lifecycle.Record, number int) (lifecycle.Record, control.RollbackResult, error) {
	entry, err := record.SelectRollbackEntry(number)
	if err != nil {
		return record, control.RollbackResult{}, &control.Error{Code: control.CodeRollbackRefused, Message: err.Error()}
	}
	target, err := r.restoreRevision(&record, entry)
	if err != nil {
		return record, control.RollbackResult{}, err
	}
	result := control.RollbackResult{Entry: entry, RevisionID: target.ID()}
	if record.RollbackReopensData(entry.Number) {
		result.Warnings = []string{fmt.Sprintf(
			"revision %d will open persistent data that a later revision has used; a rollback does not restore data", entry.Number)}
	}
	return record.RequestRollback(target), result, nil
}

// restoreRevision reads and admits the manifest of entry, and returns its revision with the digests that it ran.
func (r *Reconciler) restoreRevision(record *lifecycle.Record, entry pod.HistoryEntry) (lifecycle.Revision, error) {
	text, err := r.readEntryManifest(record.Name, entry)
	if err != nil {
		return lifecycle.Revision{}, fmt.Errorf("%w; select another revision with --to N, or apply that manifest again", err)
	}
	declaration := pod.Declaration{Source: record.Source, Key: entry.Key, Manifest: text}
	spec, err := r.deps.Intents.AdmitManifest(record.Name, declaration)
	if err != nil {
		message := fmt.Sprintf("the manifest of revision %d is now rejected (%s): %v", entry.Number, pod.ReasonOf(err), err)
		return lifecycle.Revision{}, &control.Error{Code: control.CodeManifestRejected, Message: message}
	}
	digests := make(map[string]string, len(entry.Images))
	for _, image := range entry.Images {
		digests[image.Container] = image.Digest
	}
	return lifecycle.Revision{Declaration: declaration, IntentHash: entry.ManifestHash, Spec: *spec, Digests: digests}, nil
}
