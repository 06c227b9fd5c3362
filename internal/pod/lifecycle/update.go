package lifecycle

import (
	"cmp"
	"slices"

	"berth/internal/pod"
)

// maxCompletedJobs bounds the size of a record whose job is updated many times in one boot.
const maxCompletedJobs = 64

// provisionNext provisions Next while Current runs, and promotes it once its containers have been created.
func (p *planner) provisionNext() {
	record, next := p.record, p.record.Next
	if next == nil || record.Restart.Phase == RestartRequested || record.isUpdateDeferred() || record.isWaitingForCurrent(p.observed) {
		return
	}
	if record.isFreeingDisk(p.observed) || p.waitForDependencies() || p.waitForBlocker() {
		return
	}
	if next.Spec.Scheduled {
		p.deploySchedule()
		return
	}
	p.ensureRunNumber(next)
	switch run := p.observed.Runs[next.RunNumber]; {
	case run.Phase == pod.RunProvisioning:
		if status := p.requestOperation(Operation{Kind: OpProvision, RunNumber: next.RunNumber}); status.Rejected {
			p.discardNext(Failure{Reason: cmp.Or(status.Reason, pod.ReasonProvisionFailed), Message: status.Error}, false)
		}
	case len(run.Failures) > 0 && !next.Spec.Job && isViableService(record.Current):
		p.handleCreateFailure(run.Failures[0])
	default:
		p.promoteNext()
	}
}

// isWaitingForCurrent reports whether Next waits until a restored Current is ready, has failed or cannot be provisioned.
func (r *Record) isWaitingForCurrent(observed Observation) bool {
	current := r.Current
	if r.Next == nil || !r.Next.WaitsForCurrent || current == nil {
		return false
	}
	isBlocked := observed.Operations[Operation{Kind: OpProvision, RunNumber: current.RunNumber}].Error != ""
	return current.Phase == PhasePending || current.Phase == PhaseProvisioning && !isBlocked || current.Phase == PhaseStarting
}

// isViableService reports whether instance, which may be nil, is a service that has not completed and is either proven or
// has not failed.
func isViableService(instance *Instance) bool {
	return instance != nil && !instance.Spec.Job && instance.Phase != PhaseCompleted && (instance.Phase != PhaseFailed || instance.IsProven())
}

// handleCreateFailure discards a Next whose container could not be created. After a host fault it provisions a new run
// instead, once the fault has ended.
func (p *planner) handleCreateFailure(failure RunFailure) {
	record, next := p.record, p.record.Next
	next.LastFailureExcused = next.LastFailureExcused || p.isExcused(failure)
	switch {
	case !next.LastFailureExcused:
		record.LastFailedRun = next.RunNumber
		p.discardNext(Failure{Reason: pod.ReasonContainerFailed, Message: failure.Message}, !next.isRollbackDisabled())
	case p.observed.HostFault != "":
		p.scheduleRequeue(p.observed.Now.Add(briefRetryPeriod))
	case p.checkDeadline(failure.FinishedAt.Add(briefRetryPeriod)):
		p.discardNextRun()
		p.provisionNext()
	}
}

// discardNext drops a Next that failed before it affected Current. The failure is recorded as a rollback if isRollback is
// set, and otherwise as a rejection.
func (p *planner) discardNext(failure Failure, isRollback bool) {
	record, next := p.record, p.record.Next
	record.Next = nil
	p.completeRestart(failure.Message)
	if record.Current != nil && record.Current.isEquivalent(&next.Revision) {
		p.emitFailureEvent(pod.EventFailed, &next.Revision, "restart: "+failure.Message)
		return
	}
	p.endReattempt()
	// The target of a requested rollback stays proven, so that the request can be repeated once the cause is fixed.
	if entry := record.findHistoryEntry(next.HistoryNumber); entry != nil && entry.Result == pod.ResultProgressing {
		entry.setResult(pod.ResultFailed, failure)
	}
	switch {
	case record.RollbackRequest.Phase == RequestPending:
		p.emitFailureEvent(pod.EventFailed, &next.Revision, "rollback: "+failure.Message)
		record.failRequestedRollback(failure.Message)
		p.scheduleRequeue(p.observed.Now) // the latest manifest must be prepared again
	case isRollback:
		if next.IntentHash == record.IntentHash {
			record.Rollback = nil // it has older digests
		}
		record.setHistoryResult(&next.Revision, pod.ResultRolledBack, failure)
		p.emitFailureEvent(pod.EventRolledBack, &next.Revision, failure.Message)
		p.recordRollback(&next.Revision, failure)
	default:
		p.recordRejection(Rejection{Reason: failure.Reason, Message: failure.Message})
	}
}

// postponeNext drops Next during the deletion grace period. If the key returns, the update or restart starts again.
func (p *planner) postponeNext() {
	record := p.record
	if record.Next == nil {
		return
	}
	if record.isRestartOutstanding() {
		p.transitionTo(&record.Restart.Phase, RestartRequested)
	}
	record.Next = nil
	record.Generation++
}

// promoteNext makes Next the current instance.
func (p *planner) promoteNext() {
	record := p.record
	previous, next := record.Current, record.Next
	p.markDataMigratedIfStarting()
	p.retainScheduledRuns()
	record.Current = next
	record.Next = nil
	next.WaitsForCurrent = false
	if previous == nil {
		return
	}
	record.PreviousRun = cmp.Or(previous.RunNumber, record.PreviousRun)
	if previous.isEquivalent(&next.Revision) {
		next.inheritResults(&previous.Revision)
	} else {
		p.recordReplacement(previous, next)
	}
	// An unproven revision passes the requirement on, so that a rapid series of edits cannot evade it.
	next.HealthCheckGates = len(next.HealthChecks) > 0 && (next.Spec.Compat.Compose || previous.PassedHealthCheck || previous.HealthCheckGates)
	p.plan.SyncRecord = next.HasPersistentData()
	p.selectStandby(previous)
}

// recordReplacement records that next, which has another revision, has replaced previous.
func (p *planner) recordReplacement(previous, next *Instance) {
	record := p.record
	p.recordCompletedJob(previous)
	p.recordFallback(previous, next)
	if record.RollbackRequest.Phase == RequestPending {
		p.beginRequestedRollback(previous)
	} else if record.isRolledBack() && next.IntentHash == record.IntentHash && record.Reattempt.Substitute == nil {
		record.clearRollback() // older digests of the same manifest failed while next was being provisioned
	}
}

// selectStandby keeps the serving run as Standby if it can overlap with the new Current, and otherwise drains it. The
// serving run is that of previous if it is ready, and otherwise that of the existing Standby. A rollback target that has
// failed too is kept as well, because it may recover first.
func (p *planner) selectStandby(previous *Instance) {
	record, current := p.record, p.record.Current
	serving := record.Standby
	run := p.observed.Runs[previous.RunNumber]
	mayRecover := record.Reattempt.Phase == ReattemptRunning && previous.IsProven() && run.Phase == pod.RunStarted
	if previous.isActive() && (run.Ready || mayRecover) {
		serving = previous
	}
	record.Standby = nil
	if serving == nil {
		return
	}
	servingMemoryBytes := p.observed.Runs[serving.RunNumber].MemoryBytes
	if !canOverlapUpdate(&serving.Revision, &current.Revision, current.HealthCheckGates, servingMemoryBytes, p.observed.FreeMemoryBytes) {
		p.startLoadBalancerDrain(serving)
		return
	}
	record.Standby = serving
	current.MayOverlap = true
}

// recordCompletedJob adds replaced to CompletedJobs if it is a completed job. A one-shot runs again at every change.
func (p *planner) recordCompletedJob(replaced *Instance) {
	if !replaced.Spec.Job || replaced.Spec.Scheduled || replaced.Spec.OneShot || replaced.Phase != PhaseCompleted {
		return
	}
	record := p.record
	job := CompletedJob{Fingerprint: replaced.computeFingerprint(), RunNumber: replaced.RunNumber, Result: *replaced.Result}
	record.CompletedJobs = append(record.CompletedJobs, job)
	record.CompletedJobs = record.CompletedJobs[max(0, len(record.CompletedJobs)-maxCompletedJobs):]
}

// restoreCompletedJob promotes Next with its earlier result if it has already run in this boot, and reports whether it has.
func (p *planner) restoreCompletedJob() bool {
	record, next := p.record, p.record.Next
	fingerprint := next.computeFingerprint()
	index := slices.IndexFunc(record.CompletedJobs, func(job CompletedJob) bool { return job.isEqual(fingerprint) })
	if index < 0 {
		return false
	}
	p.transitionTo(&next.Phase, PhaseCompleted)
	next.RunNumber = record.CompletedJobs[index].RunNumber
	next.Result = new(record.CompletedJobs[index].Result)
	record.CompletedJobs = slices.Delete(record.CompletedJobs, index, index+1)
	record.recordResultInHistory(next)
	p.completeRestart(next.Result.Message)
	p.promoteNext()
	return true
}
