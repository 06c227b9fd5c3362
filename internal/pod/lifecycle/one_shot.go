package lifecycle

import (
	"slices"

	"berth/internal/pod"
)

// A one-shot runs again when a direct dependent changes. The dependent publishes its RevisionChange and waits. The one-shot
// restarts unless its OneShotCause covers that change, so one edit causes one run, however many pods it changes.

// RevisionChange identifies a new revision that waits for its launch.
type RevisionChange struct {
	RevisionID pod.Hash
	// Key and IntentHash identify the manifest.
	Key        string
	IntentHash pod.Hash
	// IsEdit is false if only the digests have changed.
	IsEdit bool
}

// OneShotCause identifies the changes for which a one-shot was launched. Its JSON form is stored.
type OneShotCause struct {
	// IntentHash is the manifest at the time. The run covers every edit that this manifest made to a dependent.
	IntentHash pod.Hash `json:"intent"`
	// ChangeIDs identify the changes that waited at the time.
	ChangeIDs []pod.Hash `json:"changes,omitempty"`
}

// coversChange reports whether the run was launched for change, or change is zero.
func (c OneShotCause) coversChange(change RevisionChange) bool {
	isSameEdit := change.IsEdit && change.IntentHash == c.IntentHash
	return change == RevisionChange{} || isSameEdit || slices.Contains(c.ChangeIDs, change.computeID())
}

// computeID includes the manifest, so that a later edit repeats a run that has failed for the same revision.
func (c RevisionChange) computeID() pod.Hash {
	return pod.ComputeHash(string(c.IntentHash + c.RevisionID))
}

// getRevisionChange returns the change that Next is, or the zero value if no one-shot needs to run for it.
func (r *Record) getRevisionChange() RevisionChange {
	next := r.Next
	if next == nil || len(next.Spec.Policy.DependsOn) == 0 || !r.isNextNewRevision() {
		return RevisionChange{}
	}
	isEdit := r.Current == nil || r.Current.Spec.Hash() != next.Spec.Hash()
	return RevisionChange{RevisionID: next.ID(), Key: next.Key, IntentHash: next.IntentHash, IsEdit: isEdit}
}

func (r *Record) isOneShotCompleted() bool {
	return r.Current != nil && r.Current.Spec.OneShot && r.Current.Phase == PhaseCompleted
}

// canRerun reports whether the pod is a completed one-shot that has the latest manifest and no other run to launch.
func (r *Record) canRerun() bool {
	return r.isOneShotCompleted() && r.Current.IntentHash == r.IntentHash && r.Rejection == nil && !r.StopRequested &&
		!r.hasPendingReplacement()
}

// hasFailedRerun reports whether the last restart of a one-shot was discarded before its launch.
func (r *Record) hasFailedRerun() bool {
	return r.canRerun() && r.Current.Result.Succeeded && r.Restart.Error != ""
}

// requestOneShotRerun restarts a completed one-shot if a dependent waits with a change for which it has not run.
func (p *planner) requestOneShotRerun() {
	record := p.record
	if p.desired.Spec == nil || !record.isOneShotCompleted() || !p.matchesIntent(record.Current) {
		return
	}
	if record.Rejection == nil {
		p.updateRevisionMetadata(&record.Current.Revision)
	}
	isUncovered := func(change RevisionChange) bool { return !record.OneShotCause.coversChange(change) }
	if record.canRerun() && slices.ContainsFunc(p.listDependentChanges(), isUncovered) {
		*record = record.RequestRestart()
		p.recordOneShotCause() // a restart that is discarded before its launch must not be requested again
	}
}

// recordOneShotCause records that the next or the present run of a one-shot covers the changes that wait for it.
func (p *planner) recordOneShotCause() {
	cause := OneShotCause{IntentHash: p.record.IntentHash}
	for _, change := range p.listDependentChanges() {
		cause.ChangeIDs = append(cause.ChangeIDs, change.computeID())
	}
	p.record.OneShotCause = cause
	p.record.Restart.Error = ""
}

// listDependentChanges returns the changes of the direct dependents. It omits one for another value of this pod's own key,
// because one of the two pods has yet to read the latest value.
func (p *planner) listDependentChanges() []RevisionChange {
	if p.observed.Peers == nil {
		return nil
	}
	var changes []RevisionChange
	for _, dependent := range p.observed.Peers.ListDependents() {
		change := dependent.Change
		isObsolete := change.Key == p.record.Current.Key && change.IntentHash != p.record.IntentHash
		if change != (RevisionChange{}) && !isObsolete && hasDependency(dependent.TargetDependencies, p.record.Name) {
			changes = append(changes, change)
		}
	}
	return changes
}
