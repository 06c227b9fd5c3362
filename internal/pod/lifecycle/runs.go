package lifecycle

import (
	"cmp"
	"maps"
	"slices"

	"berth/internal/pod"
)

const stoppedMessage = "the pod is stopped"

// ensureRunNumber moves a pending instance to PhaseProvisioning, with a run number above all recorded and observed ones.
func (p *planner) ensureRunNumber(instance *Instance) {
	if instance.Phase != PhasePending {
		return
	}
	record := p.record
	for runNumber := range p.observed.Runs {
		record.LastRunNumber = max(record.LastRunNumber, runNumber)
	}
	record.LastRunNumber++
	instance.RunNumber = record.LastRunNumber
	instance.HealthCheckGates = instance.HealthCheckGates || instance.Spec.Compat.Compose && len(instance.HealthChecks) > 0
	p.transitionTo(&instance.Phase, PhaseProvisioning)
}

// discardNextRun drops the reference to the run of Next, so that a new run is provisioned.
func (p *planner) discardNextRun() {
	next := p.record.Next
	p.transitionTo(&next.Phase, PhasePending)
	next.RunNumber = 0
	next.LastFailureExcused = false
}

// resetCurrent moves Current to phase and clears the state of its run, which becomes PreviousRun.
func (p *planner) resetCurrent(phase Phase, trigger Trigger) {
	current := p.record.Current
	p.record.PreviousRun = cmp.Or(current.RunNumber, p.record.PreviousRun)
	p.transitionTo(&current.Phase, phase)
	*current = Instance{Revision: current.Revision, Phase: current.Phase, Trigger: trigger, HealthCheckGates: current.HealthCheckGates}
}

// suspendRuns drops the references to all active runs, and keeps the revision of Current and the fallbacks.
func (p *planner) suspendRuns() {
	record := p.record
	p.suspendCurrent("")
	record.Next = nil
	p.completeRestart(stoppedMessage)
	if record.RollbackRequest.Phase == RequestPending {
		record.failRequestedRollback(stoppedMessage)
	}
	record.completeRollbackRequest(stoppedMessage)
}

// suspendCurrent drops the references to the runs of Current and Standby. message is that of the event.
func (p *planner) suspendCurrent(message string) {
	if current := p.record.Current; current != nil && current.Phase != PhaseCompleted && current.Phase != PhaseSuspended {
		p.markDataMigratedIfStarting()
		p.startLoadBalancerDrain(current)
		p.emitStopEvent(current, message)
		p.resetCurrent(PhaseSuspended, TriggerUpdate)
	}
	p.record.Standby = nil
}

func (p *planner) emitStopEvent(instance *Instance, message string) {
	p.emitRevisionEvent(pod.EventStopped, &instance.Revision, message)
}

// resumeIfCurrent resumes a suspended Current once no newer revision is about to replace it.
func (p *planner) resumeIfCurrent() {
	if current := p.record.Current; current != nil && current.IsSuspended() && p.canResume(current) {
		p.transitionTo(&current.Phase, PhasePending)
	}
}

func (p *planner) canResume(suspended *Instance) bool {
	record := p.record
	isDeclared := p.desired.Presence == PresencePresent
	if suspended.Spec.Job {
		// A job has side effects, so it never runs as a substitute for the desired revision. See also advanceSchedule.
		return !suspended.Spec.Scheduled && record.Next == nil && isDeclared && suspended.IntentHash == p.desired.Hash && p.isIntentProcessed()
	}
	if record.isFreeingDisk(p.observed) || record.Next != nil && !p.isNextStalled() {
		return false
	}
	return isDeclared && record.isRolledBack() || p.isIntentProcessed()
}

// isNextStalled reports whether Next cannot be provisioned, or waits for another pod that does not proceed.
func (p *planner) isNextStalled() bool {
	next := p.record.Next
	if wait := p.record.findDependencyWait(next, p.observed); wait.level != waitNone {
		return wait.level.isStalled()
	}
	if blocker, isBlocked := p.observed.findBlocker(next); isBlocked {
		return blocker.IsStalled
	}
	return p.observed.Operations[Operation{Kind: OpProvision, RunNumber: next.RunNumber}].Error != ""
}

// launchCurrent provisions and starts the run of Current.
func (p *planner) launchCurrent() {
	current := p.record.Current
	if current == nil || current.Phase == PhaseSuspended || current.Phase == PhaseCompleted {
		return
	}
	if p.record.findDependencyWait(current, p.observed).level != waitNone {
		return
	}
	if _, isBlocked := p.observed.findBlocker(current); isBlocked {
		return
	}
	p.ensureRunNumber(current)
	switch runPhase := p.observed.Runs[current.RunNumber].Phase; {
	case runPhase == pod.RunProvisioning:
		p.requestOperation(Operation{Kind: OpProvision, RunNumber: current.RunNumber})
	case runPhase == pod.RunCreated && p.canStart(current):
		if current.Phase == PhaseProvisioning {
			p.markLaunched()
		}
		p.plan.StartRun = current.RunNumber
	}
}

func (p *planner) markLaunched() {
	current := p.record.Current
	p.transitionTo(&current.Phase, PhaseStarting)
	current.LaunchedAt = p.observed.Now
	current.NeedsVerification = false
	if current.Spec.Scheduled {
		p.recordScheduledLaunch()
	}
	p.emitRevisionEvent(pod.EventLaunched, &current.Revision, "")
	p.plan.Events[len(p.plan.Events)-1].RunNumber = current.RunNumber
	if current.Spec.OneShot {
		p.recordOneShotCause()
	}
}

// selectPendingStart lets the supervisor start the run of Current if that waits only for stopping runs. A job is excluded,
// because it would run again if its unrecorded run were lost.
func (p *planner) selectPendingStart() {
	current := p.record.Current
	if !current.isActive() || current.Spec.Job || p.plan.StartRun != 0 || p.observed.Runs[current.RunNumber].Phase != pod.RunCreated {
		return
	}
	for runNumber, run := range p.observed.Runs {
		if run.Phase == pod.RunStarted && !slices.Contains(p.plan.StopRuns, runNumber) {
			return
		}
	}
	p.plan.PendingStartRun = current.RunNumber
}

func (p *planner) canStart(instance *Instance) bool {
	if instance.Spec.Job && p.record.isRestartOutstanding() {
		return false // the restart would run the job a second time
	}
	// Standby runs until Current is proven, so a repaired Current, which has lost MayOverlap, must not wait for it.
	return instance.MayOverlap || p.record.Standby != nil || !p.observed.hasAliveRunExcept(instance.RunNumber)
}

// removeUnreferencedRuns stops and releases the runs that the record does not reference, and finalizes a deleted pod.
func (p *planner) removeUnreferencedRuns() {
	record := p.record
	// With no intent and no current instance, the record may replace a corrupt one, and the runs may be the pod itself.
	if p.desired.Presence == PresenceUnknown && record.Current == nil && !record.IsTerminating() {
		return
	}
	for _, runNumber := range slices.Sorted(maps.Keys(p.observed.Runs)) {
		if record.FindInstance(runNumber).isActive() || record.isRunDraining(runNumber) {
			continue
		}
		switch runPhase := p.observed.Runs[runNumber].Phase; {
		case runPhase == pod.RunStarted && (record.Current != nil || record.mustStop()):
			p.plan.StopRuns = append(p.plan.StopRuns, runNumber)
		case !runPhase.IsAlive():
			p.requestOperation(Operation{Kind: OpRelease, RunNumber: runNumber})
		}
	}
	if record.IsTerminating() && len(p.observed.Runs) == 0 {
		p.plan.DeleteRecord = p.requestOperation(Operation{Kind: OpFinalize}).Done
	}
}
