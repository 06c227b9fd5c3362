package lifecycle

import (
	"maps"
	"slices"
	"time"

	"berth/internal/pod"
)

// HistoryRecord is a history entry, and what a rollback to it needs besides its manifest. Its JSON form is stored.
type HistoryRecord struct {
	pod.HistoryEntry
	SpecHash          pod.Hash             `json:"shape"`
	IsJob             bool                 `json:"job,omitempty"`
	HasPersistentData bool                 `json:"persistentData,omitempty"`
	HasImageVolumes   bool                 `json:"imageVolumes,omitempty"`
	ImageVolumes      []string             `json:"imageVolumePaths,omitempty"`
	HealthChecks      map[string]pod.Probe `json:"healthChecks,omitempty"`
}

func (h *HistoryRecord) getDigests() map[string]string {
	digests := map[string]string{}
	for _, image := range h.Images {
		digests[image.Container] = image.Digest
	}
	return digests
}

// matchesRevision reports whether the entry has the spec hash and the digests of revision.
func (h *HistoryRecord) matchesRevision(revision *Revision) bool {
	return maps.Equal(h.getDigests(), revision.Digests) && h.SpecHash == revision.Spec.Hash()
}

func (h *HistoryRecord) hasFailed() bool {
	return h.Result == pod.ResultRolledBack || h.Result == pod.ResultFailed
}

// ListHistory returns the pod's last revisions, oldest first.
func (r *Record) ListHistory() []pod.HistoryEntry {
	record := r.cloneWithHistory()
	entries := make([]pod.HistoryEntry, len(record.History))
	for i := range record.History {
		entries[i] = record.History[i].HistoryEntry
		entries[i].Current = record.Current != nil && record.Current.HistoryNumber == entries[i].Number
	}
	return entries
}

// cloneWithHistory returns a copy of r in which every revision has a history entry.
func (r *Record) cloneWithHistory() Record {
	record := r.clone()
	record.addMissingHistory(time.Time{})
	return record
}

// addMissingHistory adds entries for the revisions that a release without a history stored. The time of an entry is
// that of the revision's launch, or defaultTime if the record does not have it.
func (r *Record) addMissingHistory(defaultTime time.Time) {
	addEntry := func(revision *Revision, deployedAt time.Time) {
		if revision.HistoryNumber != 0 {
			return
		}
		r.addHistoryEntry(revision, deployedAt)
		if revision.Maturity == MaturitySucceeded || revision.IsProven() && revision.Spec.Job {
			r.setHistoryResult(revision, pod.ResultSucceeded, Failure{})
		} else if revision.IsProven() {
			r.setHistoryResult(revision, pod.ResultProven, Failure{})
		}
	}
	if r.Current != nil && !r.Current.LaunchedAt.IsZero() {
		defaultTime = r.Current.LaunchedAt
	}
	for i := range slices.Backward(r.Fallbacks) {
		addEntry(&r.Fallbacks[i], defaultTime)
	}
	for _, instance := range []*Instance{r.Standby, r.Current, r.Next} {
		if instance == nil || instance.HistoryNumber != 0 {
			continue
		}
		addEntry(&instance.Revision, defaultTime)
		if instance.Phase == PhaseFailed && !instance.IsProven() {
			r.setHistoryResult(&instance.Revision, pod.ResultFailed, instance.Failure)
		} else if instance.Result != nil {
			r.recordResultInHistory(instance)
		}
	}
}

// addHistoryEntry sets the HistoryNumber of revision. It reuses the newest entry if that describes the same revision, as
// after a retry, and otherwise appends one.
func (r *Record) addHistoryEntry(revision *Revision, deployedAt time.Time) {
	revision.HistoryNumber = 1
	if len(r.History) > 0 {
		newest := &r.History[len(r.History)-1]
		if newest.matchesRevision(revision) {
			revision.HistoryNumber = newest.Number
			if newest.hasFailed() {
				newest.ManifestHash = revision.IntentHash
				newest.RevisionOrigin = pod.RevisionOrigin{}
			}
			return
		}
		revision.HistoryNumber = newest.Number + 1
	}
	entry := HistoryRecord{
		Number: revision.HistoryNumber, Time: deployedAt, ManifestHash: revision.IntentHash, Key: revision.Key, Result: pod.ResultProgressing,
		SpecHash: revision.Spec.Hash(), IsJob: revision.Spec.Job, HasPersistentData: revision.HasPersistentData(),
		HasImageVolumes: revision.HasImageVolumes, ImageVolumes: revision.ImageVolumes, HealthChecks: revision.HealthChecks,
	}
	for _, container := range revision.BuildInitialContainerStatuses() {
		entry.Images = append(entry.Images, pod.HistoryImage{Container: container.Name, Image: container.Image, Digest: container.Digest})
	}
	if current := r.Current; revision.Spec.Membership.Application != "" && current != nil && &current.Revision != revision {
		entry.IsRefresh = current.HistoryNumber != 0 && current.IntentHash == revision.IntentHash
	}
	r.History = append(r.History, entry)
}

// findHistoryEntry returns the entry with the given number, or nil.
func (r *Record) findHistoryEntry(number int) *HistoryRecord {
	index := slices.IndexFunc(r.History, func(entry HistoryRecord) bool { return entry.Number == number })
	if index < 0 {
		return nil
	}
	return &r.History[index]
}

func (r *Record) setHistoryResult(revision *Revision, result pod.HistoryResult, failure Failure) {
	r.findHistoryEntry(revision.HistoryNumber).setResult(result, failure)
}

// recordResultInHistory sets the result of the entry of a completed instance.
func (r *Record) recordResultInHistory(completed *Instance) {
	if completed.Result.Succeeded {
		r.setHistoryResult(&completed.Revision, pod.ResultSucceeded, Failure{})
	} else {
		r.setHistoryResult(&completed.Revision, pod.ResultFailed, Failure{Reason: pod.ReasonRunFailed, Message: completed.Result.Message})
	}
}

// setResult has no effect if h is nil.
func (h *HistoryRecord) setResult(result pod.HistoryResult, failure Failure) {
	if h != nil {
		h.Result = result
		h.Reason = failure.Reason
		h.Cause = failure.Message
	}
}

// updateHistory makes the entries agree with the instances, and then removes the oldest ones above pod.MaxHistoryEntries.
// It keeps the entries of deployed revisions and of rollback targets.
func (r *Record) updateHistory() {
	instances := r.ListInstances()
	for i := range r.History {
		entry := &r.History[i]
		index := slices.IndexFunc(instances, func(instance *Instance) bool { return instance.HistoryNumber == entry.Number })
		switch {
		case index < 0 && entry.Result == pod.ResultProgressing:
			entry.setResult(pod.ResultSuperseded, Failure{Reason: pod.ReasonSuperseded, Message: "replaced before it was proven"})
		case index >= 0 && entry.Result == pod.ResultSuperseded:
			entry.setResult(pod.ResultProgressing, Failure{})
		}
		if index >= 0 {
			if instances[index].Spec.Membership.Application != "" && entry.ManifestHash != instances[index].IntentHash {
				entry.LaterManifestCount++
			}
			entry.ManifestHash = instances[index].IntentHash
			entry.Key = instances[index].Key
		}
	}
	for index := 0; len(r.History) > pod.MaxHistoryEntries; {
		number := r.History[index].Number
		if slices.ContainsFunc(r.ListRevisions(), func(revision *Revision) bool { return revision.HistoryNumber == number }) {
			index++
		} else {
			r.History = slices.Delete(r.History, index, index+1)
		}
	}
}
