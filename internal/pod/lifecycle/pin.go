package lifecycle

import "berth/internal/pod"

// handleRollbackToken records a rollback token that requests nothing. The caller of ComputePlan handles all others.
func (p *planner) handleRollbackToken() {
	token := p.desired.RollbackToken
	if token != p.record.RollbackRequest.Token && !p.record.NeedsRollbackToken(p.desired) {
		*p.record = p.record.AcceptRollbackToken(token, nil)
		p.record.RollbackRequest.TokenPending = false
	}
}

// updatePin removes the pin if the latest manifest is valid and has another meaning than the pinned one.
func (p *planner) updatePin() {
	pin, desired := p.record.Pin, p.desired
	switch {
	case pin == nil || desired.Spec == nil:
	case pin.IntentHash == desired.Hash && pin.SpecHash != "":
	case pin.IntentHash == desired.Hash || pin.SpecHash == desired.Spec.Hash():
		*pin = Pin{IntentHash: desired.Hash, SpecHash: desired.Spec.Hash()}
	default:
		p.record.removePin("canceled by a new manifest")
	}
}

// isRequestedRevisionDeployed reports whether Current is the target of a requested rollback.
func (r *Record) isRequestedRevisionDeployed() bool {
	return r.Pin != nil && r.RollbackRequest.Phase != RequestPending
}

// prepareRequestedRevision takes the place of prepareDesiredRevision while a pin is set. It makes the target of a pending
// request the revision of Next.
func (p *planner) prepareRequestedRevision() {
	record, request := p.record, &p.record.RollbackRequest
	record.LastPrepared = record.getPrepareKey()
	switch {
	case request.Phase != RequestPending:
	case record.Current.isEquivalent(request.Target):
		record.Next = nil
		record.completeRollbackRequest("")
	case record.Next == nil || !record.Next.isEquivalent(request.Target):
		p.setNext(*request.Target)
	}
}

// beginRequestedRollback records that the target of the pending request has replaced previous.
func (p *planner) beginRequestedRollback(previous *Instance) {
	request := &p.record.RollbackRequest
	p.transitionTo(&request.Phase, RequestInProgress)
	request.Target = nil
	request.FromNumber = previous.HistoryNumber
}

// finishRequestedRollback records that Current, the target of the request, is proven. It has no rollback window, because
// the only fallback is the revision that the user has rejected.
func (p *planner) finishRequestedRollback() {
	record, current := p.record, p.record.Current
	current.Window = RollbackWindow{}
	record.Fallbacks = nil
	record.completeRollbackRequest("")
	if record.Rollback != nil && record.Rollback.isEqual(current.computeFingerprint()) {
		record.clearRollback()
	}
	replaced := record.findHistoryEntry(record.RollbackRequest.FromNumber)
	if replaced != nil && replaced.Number > current.HistoryNumber && !replaced.hasFailed() {
		failure := Failure{Reason: pod.ReasonRollbackRequested, Message: record.formatPinSummary()}
		replaced.setResult(pod.ResultRolledBack, failure)
		p.emitEvent(pod.EventRolledBack, replaced.ManifestHash, failure.Message)
		p.plan.Events[len(p.plan.Events)-1].Digests = replaced.getDigests()
	}
	isNewest := current.HistoryNumber == record.History[len(record.History)-1].Number
	if isNewest && (current.IntentHash == record.IntentHash || current.Spec.Hash() == record.Pin.SpecHash) {
		record.Pin = nil // the request has returned to the latest manifest
		record.resetPreparation()
	}
}

// failRequestedRollback records that the target of the request is not deployed, and restores the state before the request.
func (r *Record) failRequestedRollback(message string) {
	if r.RollbackRequest.WasPinned {
		r.completeRollbackRequest(message)
	} else {
		r.removePin(message)
	}
	r.RollbackRequest.WasPinned = false
}
