package lifecycle

// RequestStop returns the record after `berth stop`.
func (r Record) RequestStop() Record {
	r.StopRequested = true
	return r
}

// RequestStart returns the record after `berth start`. It has no effect unless a stop was requested.
func (r Record) RequestStart() Record {
	if !r.StopRequested {
		return r
	}
	r.StopRequested = false
	r.Generation++
	r.clearExternalRejection()
	return r
}

// RequestRestart returns the record after `berth restart`, which starts a new run and resolves tags and secrets again.
func (r Record) RequestRestart() Record {
	r.Generation++
	r.Restart.Error = ""
	_ = applyTransition(&r.Restart.Phase, RestartRequested) // valid from every phase
	r.clearExternalRejection()
	return r
}

// IsRetryable reports whether the latest manifest was rolled back, has failed, or was rejected for an external cause.
// A manifest that admission rejected is not retryable, because the result would be the same.
func (r *Record) IsRetryable() bool {
	if r.Rejection != nil && r.Pin == nil {
		return !r.Rejection.ByAdmission
	}
	return r.Pin != nil || r.isRolledBack() || r.hasFailedInPlace()
}

// hasFailedInPlace reports whether Current has the latest manifest, has failed, and is not about to be replaced.
func (r *Record) hasFailedInPlace() bool {
	current := r.Current
	if current == nil || current.Spec.Scheduled || current.IntentHash != r.IntentHash || r.hasPendingReplacement() {
		return false
	}
	return current.Phase == PhaseFailed && !current.IsProven() || current.Phase == PhaseCompleted && !current.Result.Succeeded
}

// RequestRetry returns the record after `berth retry`, which prepares and deploys the latest manifest again. It has no
// effect unless IsRetryable is true.
func (r Record) RequestRetry() Record {
	if !r.IsRetryable() {
		return r
	}
	if r.hasFailedInPlace() && !r.StopRequested {
		r = r.RequestRestart()
	}
	r.removePin("canceled by `berth retry`")
	r.clearRollback()
	r.resetPreparation()
	r.Generation++
	r.RetryKey = r.getPrepareKey()
	return r
}

// clearExternalRejection causes a manifest that was rejected for an external cause, such as a missing signature file, to
// be prepared again.
func (r *Record) clearExternalRejection() {
	if r.Rejection != nil && !r.Rejection.ByAdmission {
		r.resetPreparation()
	}
}

// resetPreparation clears the rejection and causes the latest manifest to be prepared again.
func (r *Record) resetPreparation() {
	r.Rejection = nil
	r.LastPrepared.IntentHash = ""
}

// clearRollback allows the revision that was rolled back to be deployed again.
func (r *Record) clearRollback() {
	r.Rollback = nil
	r.Reattempt = Reattempt{}
}
