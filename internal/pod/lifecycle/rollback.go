package lifecycle

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"berth/internal/pod"
)

const (
	// maxProvenFallbacks allows for the last proven revision and for the target of its own rollback window.
	maxProvenFallbacks = 2
	// blockerSeparator precedes the rule that forbids a rollback in the message of a failure.
	blockerSeparator = "; not rolled back, because "
)

// handleRunFailure replaces Current with a rollback target. If there is none, Current enters PhaseFailed.
func (p *planner) handleRunFailure(failure Failure) {
	record, failed := p.record, p.record.Current
	if !record.hasPendingReplacement() {
		p.completeRestart(failure.Message)
	}
	if record.Reattempt.Phase == ReattemptObserving {
		p.enterReattemptPhase(ReattemptScheduled)
	}
	target, blockedBecause := p.selectRollbackTarget()
	record.Standby = nil
	if target != nil {
		p.rollBackTo(target, failure)
		return
	}
	if blockedBecause != "" {
		failure.Message += blockerSeparator + blockedBecause
	}
	p.markFailed(failed, failure)
}

// markFailed moves Current to PhaseFailed. That is not reported for a proven revision, unless a restart was requested.
func (p *planner) markFailed(failed *Instance, failure Failure) {
	record := p.record
	p.transitionTo(&failed.Phase, PhaseFailed)
	failed.Failure = failure
	if !failed.IsProven() || failed.Trigger == TriggerRestart {
		p.emitFailureEvent(pod.EventFailed, &failed.Revision, failure.Message)
	}
	if failed.IsProven() {
		return
	}
	record.Fallbacks = slices.DeleteFunc(record.Fallbacks, func(fallback Revision) bool {
		return !fallback.IsProven() && fallback.isEquivalent(&failed.Revision)
	})
	record.setHistoryResult(&failed.Revision, pod.ResultFailed, failure)
	if record.RollbackRequest.Phase == RequestInProgress {
		record.completeRollbackRequest(failure.Message)
	}
	if record.Reattempt.Phase == ReattemptRunning && record.Next == nil {
		p.endReattempt()
	}
}

// reconsiderRollback rolls a failed Current back if a change of its annotations has removed the rule that forbade it.
func (p *planner) reconsiderRollback() {
	current := p.record.Current
	if current == nil || current.Phase != PhaseFailed || current.IsProven() {
		return
	}
	if target, _ := p.selectRollbackTarget(); target != nil {
		if p.record.Next == nil {
			p.completeRestart("") // the rollback starts a new run
		}
		message, _, _ := strings.Cut(current.Failure.Message, blockerSeparator)
		p.rollBackTo(target, Failure{Reason: current.Failure.Reason, Message: message})
	}
}

// selectRollbackTarget returns the instance that replaces a failed Current. If a rule forbids the rollback, target is
// nil and blockedBecause describes the rule. A proven revision is replaced only by the standby run of a restart.
func (p *planner) selectRollbackTarget() (target *Instance, blockedBecause string) {
	record, failed := p.record, p.record.Current
	switch {
	case failed.isRollbackDisabled() && !record.isRequestedRevisionDeployed():
		return nil, "berth/rollback is false"
	case record.Standby != nil && !record.hasFailed(record.Standby):
		return record.Standby, ""
	case failed.IsProven():
		return nil, ""
	}
	return p.selectFallback()
}

// selectFallback returns a pending instance of the first fallback that may replace Current.
func (p *planner) selectFallback() (target *Instance, blockedBecause string) {
	current := p.record.Current
	for _, fallback := range excludeRevision(p.record.Fallbacks, &current.Revision) {
		if !fallback.couldDamageDataOf(&current.Revision) {
			fallback.DataMayBeMigrated = false
			// The replaced run has overlapped with an earlier one, so the memory is sufficient.
			mayOverlap := current.MayOverlap && canOverlapUpdate(&current.Revision, &fallback, false, 0, math.MaxInt64)
			return &Instance{Revision: fallback, Phase: PhasePending, Trigger: TriggerRecovery, MayOverlap: mayOverlap}, ""
		}
		blockedBecause = `older code could damage the pod's data (berth/rollback: "true" allows it)`
		if fallback.IsProven() {
			break
		}
	}
	return nil, blockedBecause
}

// couldDamageDataOf reports whether the fallback r would reopen data that a later revision has used, and that the policy of
// failed does not allow older code to reopen.
func (r *Revision) couldDamageDataOf(failed *Revision) bool {
	policy := failed.Spec.Policy
	isNewer := r.HistoryNumber > failed.HistoryNumber // failed is the target of a requested rollback
	if !r.DataMayBeMigrated || isNewer || policy.Rollback != nil && *policy.Rollback {
		return false
	}
	fallback := *r
	if len(fallback.ImageVolumes) == 0 && fallback.HasImageVolumes {
		fallback.ImageVolumes = failed.ImageVolumes // an earlier release did not store the paths
	}
	return failed.HasUnsharedData(policy) || fallback.HasUnsharedData(policy)
}

// hasFailed reports whether the revision of instance has failed, in this run or an earlier one, and is not proven.
func (r *Record) hasFailed(instance *Instance) bool {
	entry := r.findHistoryEntry(instance.HistoryNumber)
	return !instance.IsProven() && (instance.Phase == PhaseFailed || entry != nil && entry.hasFailed())
}

// rollBackTo makes target the current instance, and drops every other reference to the failed revision.
func (p *planner) rollBackTo(target *Instance, failure Failure) {
	record, failed := p.record, p.record.Current
	record.LastFailedRun = failed.RunNumber
	if target.isEquivalent(&failed.Revision) {
		p.resumeStandbyOfSameRevision(target, failure)
		return
	}
	record.Fallbacks = excludeRevision(record.Fallbacks, &failed.Revision)
	p.replaceCurrent(target)
	if record.Next != nil && record.Next.isEquivalent(&failed.Revision) {
		record.Next = nil
		p.completeRestart(failure.Message)
	}
	record.setHistoryResult(&failed.Revision, pod.ResultRolledBack, failure)
	p.emitFailureEvent(pod.EventRolledBack, &failed.Revision, failure.Message)
	if record.isRequestedRevisionDeployed() {
		record.failRequestedRollback(failure.Message)
		return
	}
	switch isDesired := p.recordRollback(&failed.Revision, failure); {
	case record.Pin != nil:
	case isDesired:
		p.beginObserving(nil)
	case record.isSubstituteFailure(failure):
		p.beginObserving(new(failed.Revision))
	}
}

// resumeStandbyOfSameRevision makes standby the current instance after a new run of its revision has failed.
func (p *planner) resumeStandbyOfSameRevision(standby *Instance, failure Failure) {
	record, failed := p.record, p.record.Current
	standby.copyManifest(&failed.Revision)
	record.Current = standby
	record.PreviousRun = failed.RunNumber
	if standby.IsProven() {
		record.Fallbacks = excludeRevision(record.Fallbacks, &standby.Revision)
	}
	p.emitFailureEvent(pod.EventRolledBack, &failed.Revision, "restart: "+failure.Message)
	if record.RollbackRequest.Phase == RequestInProgress && standby.IsProven() {
		p.finishRequestedRollback()
	}
}

// replaceCurrent makes a rollback target the current instance, and keeps only the fallbacks that are older.
func (p *planner) replaceCurrent(target *Instance) {
	record := p.record
	record.PreviousRun = cmp.Or(record.Current.RunNumber, record.PreviousRun)
	record.Current = target
	targetIndex := slices.IndexFunc(record.Fallbacks, func(fallback Revision) bool { return fallback.isEquivalent(&target.Revision) })
	record.Fallbacks = record.Fallbacks[targetIndex+1:]
	if target.IsProven() {
		record.setHistoryResult(&target.Revision, pod.ResultProven, Failure{}) // a later deployment may have shared the entry
	}
	if target.isLaunched() {
		target.resetReadyDeadline()
		target.WaitsForTraffic = !target.IsProven()
	}
	if next := record.Next; next != nil && next.Trigger != TriggerRestart && next.isEquivalent(&target.Revision) {
		target.copyManifest(&next.Revision)
		record.Next = nil
	}
}

// recordRollback prevents another deployment of failed, and reports whether that is the revision of the latest manifest.
// An existing Rollback of that manifest is kept, because it has the newest digests.
func (p *planner) recordRollback(failed *Revision, failure Failure) (isDesired bool) {
	record := p.record
	isDesired = failed.IntentHash == record.IntentHash && !record.isRolledBack()
	if record.Rollback == nil || isDesired {
		record.Rollback = &Rollback{
			Fingerprint: failed.computeFingerprint(), IntentHash: failed.IntentHash, Reason: failure.Reason, Message: failure.Message,
			Revision: new(*failed),
		}
	}
	return isDesired
}

// recordFallback updates the rollback targets when next replaces previous, which has a different revision.
func (p *planner) recordFallback(previous, next *Instance) {
	record := p.record
	switch {
	case previous.Spec.Job || next.Spec.Job || previous.Phase == PhaseCompleted:
		record.Fallbacks = nil
	case previous.IsProven() && previous.Window.isOpen():
		record.Fallbacks = append([]Revision{previous.Revision}, selectProven(record.Fallbacks, maxProvenFallbacks-1)...)
	case previous.IsProven():
		record.Fallbacks = []Revision{previous.Revision}
	case previous.wasReady() && !record.hasFailed(previous):
		record.Fallbacks = append([]Revision{previous.Revision}, selectProven(record.Fallbacks, maxProvenFallbacks)...)
	}
}

// findFallback returns the fallback that is equivalent to revision, or nil.
func (r *Record) findFallback(revision *Revision) *Revision {
	for i := range r.Fallbacks {
		if r.Fallbacks[i].isEquivalent(revision) {
			return &r.Fallbacks[i]
		}
	}
	return nil
}

// excludeRevision returns a copy of revisions without those that are equivalent to excluded.
func excludeRevision(revisions []Revision, excluded *Revision) []Revision {
	return slices.DeleteFunc(slices.Clone(revisions), func(revision Revision) bool { return revision.isEquivalent(excluded) })
}

// selectProven returns the first maxCount proven revisions.
func selectProven(revisions []Revision, maxCount int) []Revision {
	proven := slices.DeleteFunc(slices.Clone(revisions), func(revision Revision) bool { return !revision.IsProven() })
	return proven[:min(len(proven), maxCount)]
}
