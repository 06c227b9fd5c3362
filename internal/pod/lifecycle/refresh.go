package lifecycle

import "berth/internal/pod"

// RequestRefresh returns a record in which the tags of the latest manifest are resolved again. A new digest is an
// ordinary update, and a failure is only a warning. It has no effect while GetAutoUpdateTarget returns nil.
func (r Record) RequestRefresh() Record {
	if revision, _ := r.GetAutoUpdateTarget(); revision != nil {
		r.Generation++
		r.RefreshKey = r.getPrepareKey()
	}
	return r
}

// GetAutoUpdateTarget returns the revision of the latest manifest, and the digest sets for which a refresh would change
// nothing. revision is nil if there is none, and while the pod is stopped, being updated or rolled back on request.
func (r *Record) GetAutoUpdateTarget() (revision *Revision, known []map[string]string) {
	switch {
	case r.Current == nil || r.StopRequested || r.Deletion.Phase != DeletionNone || r.Pin != nil || r.isUpdating():
		return nil, nil
	case r.Rejection != nil && r.Rejection.ByAdmission:
		return nil, nil
	case r.Current.IntentHash == r.IntentHash:
		revision = &r.Current.Revision
	case r.isRolledBack() && r.Rollback.Revision != nil:
		revision = r.Rollback.Revision
	default:
		return nil, nil
	}
	// After a failure, a tag that returns to the deployed digest needs a refresh, which makes the pod Current again.
	if r.isRolledBack() {
		known = append(known, r.Rollback.Digests)
	} else if r.Rejection == nil {
		known = append(known, revision.Digests)
	}
	specHash := revision.Spec.Hash()
	for i := range r.History {
		if entry := &r.History[i]; entry.SpecHash == specHash && entry.hasFailed() {
			known = append(known, entry.getDigests())
		}
	}
	return revision, known
}

// isUpdating reports whether a revision is being prepared, deployed or evaluated.
func (r *Record) isUpdating() bool {
	current := r.Current
	isUndecided := !current.IsProven() && current.Phase != PhaseFailed && current.Phase != PhaseCompleted
	return isUndecided || !r.isPrepared() || r.hasPendingReplacement()
}

// isRefreshing reports whether the present generation was started by RequestRefresh.
func (r *Record) isRefreshing() bool { return r.RefreshKey == r.getPrepareKey() }

// wasRolledBack reports whether the newest history entry of revision has the result RolledBack.
func (r *Record) wasRolledBack(revision *Revision) bool {
	isRolledBack := false
	for i := range r.History {
		if entry := &r.History[i]; entry.matchesRevision(revision) {
			isRolledBack = entry.Result == pod.ResultRolledBack
		}
	}
	return isRolledBack
}
