package reconciler

import (
	"fmt"
	"slices"

	"berth/internal/api/control"
	"berth/internal/pod"
)

// ManifestReader reads the manifests of a pod's history.
type ManifestReader interface {
	// ReadManifest returns the manifest of a history entry. It returns an error if that is missing or corrupt.
	ReadManifest(name pod.Name, hash pod.Hash) (string, error)
}

// ManifestAdmitter repeats admission at a user's request.
type ManifestAdmitter interface {
	// AdmitManifest checks a stored manifest against the present keyring and deploy policy, and returns the spec of the pod name.
	AdmitManifest(name pod.Name, declaration pod.Declaration) (*pod.Spec, error)
	// InvalidateIntent discards the cached admission result of the pod's latest manifest.
	InvalidateIntent(name pod.Name)
}

// ListHistory returns the last revisions of a pod, oldest first.
func (r *Reconciler) ListHistory(name pod.Name) ([]pod.HistoryEntry, error) {
	snapshot, exists := r.deps.Snapshots.Get(name)
	if !exists {
		return nil, pod.NewNotFoundError(name)
	}
	return snapshot.Record.ListHistory(), nil
}

// ReadManifest returns the manifest of the pod's history entry that has the given number.
func (r *Reconciler) ReadManifest(name pod.Name, number int) (string, error) {
	entries, err := r.ListHistory(name)
	if err != nil {
		return "", err
	}
	index := slices.IndexFunc(entries, func(entry pod.HistoryEntry) bool { return entry.Number == number })
	if index < 0 {
		message := fmt.Sprintf("revision %d is not in the history; `berth history %s` lists the revisions", number, name)
		return "", wrapPodError(name, &control.Error{Code: control.CodeRevisionNotFound, Message: message})
	}
	text, err := r.readEntryManifest(name, entries[index])
	if err != nil {
		return "", wrapPodError(name, err)
	}
	return text, nil
}

func (r *Reconciler) readEntryManifest(name pod.Name, entry pod.HistoryEntry) (string, error) {
	text, err := r.deps.Records.ReadManifest(name, entry.ManifestHash)
	if err != nil {
		message := fmt.Sprintf("cannot read the manifest of revision %d: %v", entry.Number, err)
		return "", &control.Error{Code: control.CodeManifestUnavailable, Message: message}
	}
	return text, nil
}
