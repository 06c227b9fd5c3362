package lifecycle

import (
	"slices"

	"berth/internal/pod"
)

// evaluateStandbyRun applies the rules of proof and failure to the standby run, which serves until Current is ready.
func (p *planner) evaluateStandbyRun() {
	record, standby := p.record, p.record.Standby
	if standby == nil || record.Current == nil {
		return
	}
	run := p.observed.Runs[standby.RunNumber]
	failures := p.consumeFailures(standby, run)
	switch {
	case standby.Window.isOpen():
		if failure := p.detectCrashLoop(standby, run, failures, true); failure.Message != "" {
			p.revokeProof(standby)
			p.handleStandbyFailure(failure)
		} else if fallback := record.findFallback(&standby.Revision); fallback != nil {
			fallback.Window = standby.Window
		}
	case standby.IsProven():
	case len(failures) > 0 && standby.Phase != PhaseFailed:
		p.handleStandbyFailure(Failure{Reason: pod.ReasonContainerFailed, Message: failures[0].Message})
	case record.Current.HasBeenReady || !standby.HasBeenReady || !standby.PostLaunchHooksDone:
	case p.checkMinReady(standby, run) && !standby.isEquivalent(&record.Current.Revision):
		p.proveStandby()
	}
}

// proveStandby records that the standby run is proven, and makes its revision the first fallback.
func (p *planner) proveStandby() {
	record, standby := p.record, p.record.Standby
	olderTargets := p.proveRevision(&standby.Revision)
	p.markRunProven(standby)
	target := standby.Revision
	target.DataMayBeMigrated = slices.ContainsFunc(record.Fallbacks, func(fallback Revision) bool {
		return fallback.DataMayBeMigrated && fallback.isEquivalent(&target)
	})
	record.Fallbacks = append([]Revision{target}, selectProven(olderTargets, maxProvenFallbacks-1)...)
}

// handleStandbyFailure removes the revision of Standby from the rollback targets. If Current cannot serve in its place,
// the next target is restored.
func (p *planner) handleStandbyFailure(failure Failure) {
	record, failed, current := p.record, p.record.Standby, p.record.Current
	p.transitionTo(&failed.Phase, PhaseFailed)
	failed.Failure = failure
	if failed.isEquivalent(&current.Revision) {
		return // the new run of the revision decides its result
	}
	record.Fallbacks = excludeRevision(record.Fallbacks, &failed.Revision)
	target, _ := p.selectFallback()
	if target == nil || p.observed.Runs[current.RunNumber].Ready || failed.isRollbackDisabled() || record.Pin != nil {
		record.setHistoryResult(&failed.Revision, pod.ResultFailed, failure)
		p.emitFailureEvent(pod.EventFailed, &failed.Revision, failure.Message)
		return
	}
	record.setHistoryResult(&failed.Revision, pod.ResultRolledBack, failure)
	p.emitFailureEvent(pod.EventRolledBack, &failed.Revision, failure.Message)
	p.restoreBeforeUpdate(target)
}

// restoreBeforeUpdate replaces Standby and Current with target. The update starts again once target serves.
func (p *planner) restoreBeforeUpdate(target *Instance) {
	record, interrupted := p.record, p.record.Current
	if record.Next == nil && interrupted.IntentHash == record.IntentHash {
		record.Next = &Instance{Revision: interrupted.Revision, Phase: PhasePending, Trigger: TriggerUpdate}
	}
	if record.Next != nil {
		record.Next.WaitsForCurrent = true
	}
	record.LastFailedRun = record.Standby.RunNumber
	record.Standby = nil
	p.replaceCurrent(target)
}
