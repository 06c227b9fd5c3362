package lifecycle

import (
	"cmp"
	"slices"

	"berth/internal/pod"
)

// handleIntentChange records the latest manifest and the result of its admission.
func (p *planner) handleIntentChange() {
	record, desired := p.record, p.desired
	if desired.Presence != PresencePresent {
		return
	}
	p.handleRestartToken()
	p.handleRollbackToken()
	record.Warnings = desired.Warnings
	record.Membership = desired.Membership
	if desired.Hash != record.IntentHash {
		p.handleNewManifest()
	}
	p.updatePin()
	p.handleRetryToken()
	if desired.Spec == nil {
		p.handleAdmissionFailure()
		return
	}
	if rejection := record.Rejection; rejection != nil && (rejection.ByAdmission || rejection.TrustGeneration != desired.TrustGeneration) {
		record.resetPreparation()
	}
}

// handleRetryToken requests a retry if the pod's source has a new, non-empty retry token.
func (p *planner) handleRetryToken() {
	record, token := p.record, p.desired.RetryToken
	if token != record.RetryToken && token != "" {
		if record.Pin == nil && p.matchesIntent(record.Current) {
			p.updateRevisionMetadata(&record.Current.Revision) // the token may arrive with an edit that keeps the spec hash
		}
		*record = record.RequestRetry()
	}
	record.RetryToken = token
}

// handleNewManifest drops the state that applies only to the preceding manifest.
func (p *planner) handleNewManifest() {
	record, desired := p.record, p.desired
	record.IntentHash = desired.Hash
	record.resetPreparation()
	record.RefreshError = ""
	if desired.Spec != nil {
		p.updateRollbackManifest()
	}
	next := record.Next
	if next == nil || p.matchesIntent(next) || record.Current != nil && next.isEquivalent(&record.Current.Revision) {
		return
	}
	if record.isRestartOutstanding() {
		p.transitionTo(&record.Restart.Phase, RestartRequested) // the restart applies to the next revision instead
	}
	record.Next = nil
}

// updateRollbackManifest keeps the rollback if the new manifest has the spec hash of the failed revision, and otherwise
// clears it.
func (p *planner) updateRollbackManifest() {
	if p.record.Reattempt.Substitute != nil {
		p.endReattempt()
	}
	rollback := p.record.Rollback
	switch {
	case rollback == nil && (p.matchesIntent(p.record.Current) || p.matchesIntent(p.record.Next)):
	case rollback == nil || rollback.SpecHash != p.desired.Spec.Hash():
		p.record.clearRollback()
	default:
		rollback.IntentHash = p.desired.Hash
		if rollback.Revision != nil {
			rollback.Revision = clonePointer(rollback.Revision)
			p.updateRevisionMetadata(rollback.Revision)
		}
	}
}

// handleAdmissionFailure records that admission rejected the latest manifest.
func (p *planner) handleAdmissionFailure() {
	record, desired := p.record, p.desired
	record.LastPrepared = record.getPrepareKey()
	// A keyring or policy change blocks new deployments of a manifest, and does not affect the deployed one.
	if record.Current != nil && record.Current.IntentHash == desired.Hash {
		record.Warnings = append(slices.Clone(record.Warnings), "this manifest would now be rejected: "+desired.RejectionMessage)
		return
	}
	if record.Next != nil && record.Next.IntentHash == desired.Hash {
		record.Next = nil
	}
	p.recordRejection(Rejection{
		Reason: cmp.Or(desired.Reason, pod.ReasonInvalidManifest), Message: desired.RejectionMessage, ByAdmission: true,
	})
}

// recordRejection stores rejection. It emits an event unless the stored rejection differs at most in its Reason, which a
// record from an earlier release lacks.
func (p *planner) recordRejection(rejection Rejection) {
	rejection.TrustGeneration = p.desired.TrustGeneration
	previous := clonePointer(p.record.Rejection)
	if previous != nil {
		previous.Reason = rejection.Reason
	}
	if previous == nil || *previous != rejection {
		p.emitEvent(pod.EventRejected, p.record.IntentHash, rejection.Message)
	}
	p.record.Rejection = &rejection
}

// matchesIntent reports whether instance, which may be nil, has the desired manifest or one with the same spec hash.
func (p *planner) matchesIntent(instance *Instance) bool {
	if instance == nil || p.desired.Spec == nil {
		return false
	}
	return instance.IntentHash == p.desired.Hash || instance.Spec.Hash() == p.desired.Spec.Hash()
}

// updateRevisionMetadata copies the desired manifest and policy to a revision that matches the intent.
func (p *planner) updateRevisionMetadata(revision *Revision) {
	revision.copyManifest(&Revision{Declaration: p.desired.Declaration, IntentHash: p.desired.Hash, Spec: *p.desired.Spec})
}

// prepareDesiredRevision requests OpPrepare for an intent that has not been prepared, and handles its result.
func (p *planner) prepareDesiredRevision() {
	record, prepareKey := p.record, p.record.getPrepareKey()
	if p.desired.Spec == nil || record.isPrepared() {
		return
	}
	hasMatchingInstance := false
	for _, instance := range []*Instance{record.Current, record.Next} {
		if p.matchesIntent(instance) {
			p.updateRevisionMetadata(&instance.Revision)
			hasMatchingInstance = true
		}
	}
	if hasMatchingInstance && record.LastPrepared.Generation == record.Generation {
		record.LastPrepared = prepareKey
		return
	}
	if record.isUpdateDeferred() {
		return
	}
	switch status := p.requestOperation(Operation{Kind: OpPrepare, PrepareKey: prepareKey}); {
	case record.isRefreshing() && !status.Done && status.Error != "":
		record.LastPrepared = prepareKey // the next refresh is the retry
		record.RefreshError = status.Error
	case status.Rejected:
		record.LastPrepared = prepareKey
		p.recordRejection(Rejection{Reason: cmp.Or(status.Reason, pod.ReasonPrepareFailed), Message: status.Error})
	case status.Done:
		record.LastPrepared = prepareKey
		record.Rejection = nil
		record.RefreshError = ""
		p.setNextRevision(status.Revision)
	}
}

// getUpdateBlocker returns a message that explains why an update is deferred, or "" if it is not.
func (r *Record) getUpdateBlocker() string {
	switch current := r.Current; {
	case current == nil || r.isRestartOutstanding():
		return ""
	case current.Spec.Scheduled && current.PostLaunchHooksDone:
		return "" // see retainScheduledRuns
	case current.Spec.Job && current.isLaunched():
		return "the update is deferred until the running job exits"
	case current.Spec.Compat.DeferUpdates && current.Phase == PhaseCompleted && current.Result.ProcessStarted:
		return "the container has completed, so the update is deferred until the next boot or `berth restart`"
	}
	return ""
}

func (r *Record) isUpdateDeferred() bool { return r.getUpdateBlocker() != "" }

// setNextRevision makes prepared the revision of Next, unless it was rolled back or is already deployed.
func (p *planner) setNextRevision(prepared *Revision) {
	record := p.record
	if record.Rollback != nil && record.Rollback.isEqual(prepared.computeFingerprint()) {
		return
	}
	isDeployed := record.Current != nil && record.Current.isEquivalent(prepared)
	if !isDeployed && record.isRefreshing() && record.wasRolledBack(prepared) {
		return
	}
	if record.Rollback != nil || record.Reattempt.Substitute != nil {
		record.clearRollback()
	}
	if isDeployed {
		record.Current.copyImageMetadata(prepared) // an earlier release did not store all of it
		if record.Next != nil && !record.Next.isEquivalent(prepared) {
			record.Next = nil
		}
		return
	}
	isRestart := record.isRestartOutstanding()
	p.setNext(*prepared)
	if isRestart {
		record.Next.Trigger = TriggerRestart
		p.transitionTo(&record.Restart.Phase, RestartInProgress)
	} else if p.restoreCompletedJob() {
		return
	}
	p.emitRevisionEvent(pod.EventPrepared, prepared, "")
}

// setNext makes a pending instance of revision the next one, with a history entry that shows no earlier failure.
func (p *planner) setNext(revision Revision) {
	record := p.record
	if record.findHistoryEntry(revision.HistoryNumber) == nil {
		record.addHistoryEntry(&revision, p.getWallTime())
	}
	if entry := record.findHistoryEntry(revision.HistoryNumber); entry.hasFailed() {
		entry.setResult(pod.ResultProgressing, Failure{})
	}
	record.Next = &Instance{Revision: revision, Phase: PhasePending, Trigger: TriggerUpdate}
}

// isIntentProcessed reports whether there is no point in waiting for a new revision: the intent has been prepared or
// rejected, its preparation is failing, or no source has declared the pod within the source timeout.
func (r *Record) isIntentProcessed(desired Intent, observed Observation) bool {
	if desired.Presence != PresencePresent {
		return observed.SourceTimeoutElapsed
	}
	return r.isPrepared() || observed.Operations[Operation{Kind: OpPrepare, PrepareKey: r.getPrepareKey()}].Error != ""
}

func (p *planner) isIntentProcessed() bool { return p.record.isIntentProcessed(p.desired, p.observed) }
