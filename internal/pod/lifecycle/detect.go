package lifecycle

import (
	"cmp"
	"time"

	"berth/internal/pod"
)

// handleReboot suspends Current, unless that is a completed one-shot, and drops the state that belongs to an earlier boot.
func (p *planner) handleReboot() {
	record := p.record
	if record.BootID == p.observed.BootID {
		return
	}
	if record.Current.isActive() {
		p.markDataMigrated() // a power loss may have discarded the record of the launch
	}
	if record.Current != nil && (!record.isOneShotCompleted() || record.isRestartOutstanding()) {
		p.resetCurrent(PhaseSuspended, TriggerUpdate)
	}
	record.Next = nil
	record.Standby = nil
	record.LoadBalancerDrain = nil
	record.DrainingRuns = nil
	record.CompletedJobs = nil
	record.Schedule.EarlierRuns = nil
	p.endDroppedRuns(pod.JobFailed, "the VM was restarted before its exit was observed")
	record.RoutedRun = 0
	if record.Restart.Phase == RestartRequested {
		p.transitionTo(&record.Restart.Phase, RestartInProgress) // the first run of this boot is the restart
	}
	if record.Reattempt.Phase != ReattemptNone {
		record.Reattempt.Since = p.observed.Now
	}
	if record.Deletion.RequestedAt.After(p.observed.Now) {
		record.Deletion.RequestedAt = p.observed.Now // the wall clock was set back before this boot
	}
	record.BootID = p.observed.BootID
	record.Generation++
}

// handleMachineChange drops the revisions of a record whose disk is now attached to another VM.
func (p *planner) handleMachineChange() {
	record := p.record
	hasNoRun := record.Current != nil && record.Current.IsSuspended() || record.isOneShotCompleted()
	if record.Machine.differsFrom(p.observed.Machine) && hasNoRun {
		record.Current = nil
		record.Fallbacks = nil
		record.History = nil
		record.clearRollback()
		record.removePin("the disk is attached to another VM")
		record.StopRequested = false
		record.Machine = MachineIdentity{}
		record.Generation++
	}
	record.Machine.InstanceID = cmp.Or(p.observed.Machine.InstanceID, record.Machine.InstanceID)
	record.Machine.FirmwareUUID = cmp.Or(p.observed.Machine.FirmwareUUID, record.Machine.FirmwareUUID)
}

// handleLostRuns handles instances whose runs are missing from the host or are in an unexpected phase.
func (p *planner) handleLostRuns() {
	record := p.record
	if record.Standby != nil && p.observed.Runs[record.Standby.RunNumber].Phase != pod.RunStarted {
		record.Standby = nil
		if record.Current != nil {
			record.Current.ServingSince = p.observed.Now
		}
	}
	if record.Next != nil && p.observed.Runs[record.Next.RunNumber].Phase > pod.RunCreated {
		p.discardNextRun()
	}
	current := record.Current
	if !current.isActive() {
		return
	}
	switch run := p.observed.Runs[current.RunNumber]; {
	case run.NeedsRecreate && !current.Spec.Job && p.observed.HostFault == "":
		p.repairCurrent("the pod's containers could not be recreated")
	case current.Phase == PhaseProvisioning && (run.Phase == pod.RunStarted || run.Phase == pod.RunFinished):
		p.markLaunched() // the supervisor has carried out a pending start
	case run.Phase == pod.RunCreated || run.Phase == pod.RunStarted || run.Phase == pod.RunFinished:
	case run.Phase == pod.RunProvisioning && current.Phase == PhaseProvisioning:
	case current.Spec.Job && current.isLaunched():
		p.markCompleted(newLostJobResult())
	default:
		p.repairCurrent("the pod's processes no longer exist")
	}
}

func newLostJobResult() *RunResult {
	return &RunResult{ProcessStarted: true, ExitCode: pod.ExitCodeLost, Message: "the job's exit was not observed, and its exit code is lost"}
}

// repairCurrent replaces the run of Current with a new run of the same revision.
func (p *planner) repairCurrent(message string) {
	p.markDataMigrated()
	p.emitRevisionEvent(pod.EventRepaired, &p.record.Current.Revision, message+"; starting a new run")
	p.resetCurrent(PhasePending, TriggerRecovery)
}

// handleDeletion advances the deletion phase. The grace period also applies if the key is deleted and a source of lower
// precedence declares the same name, so that the pod is not restarted if the key returns.
func (p *planner) handleDeletion() {
	record := p.record
	if p.desired.Presence == PresenceUnknown {
		return
	}
	isDeclared := p.desired.Presence == PresencePresent
	if isDeclared && !record.Source.Overrides(p.desired.Source) {
		p.cancelDeletion()
		return
	}
	if record.Deletion.Phase == DeletionNone {
		p.transitionTo(&record.Deletion.Phase, DeletionGracePeriod)
		record.Deletion.RequestedAt = p.observed.Now
	}
	hasGracePeriod := record.Current != nil && !record.mustStop() // a stopped pod has no run to preserve
	if hasGracePeriod && !p.checkDeadline(record.Deletion.RequestedAt.Add(record.Current.Spec.Policy.DeletionGracePeriod)) {
		return
	}
	if isDeclared {
		p.cancelDeletion()
		return
	}
	if record.findRemovalWait(p.observed) == "" {
		p.transitionTo(&record.Deletion.Phase, DeletionTerminating)
	}
}

// cancelDeletion assigns the pod to the source of the intent and ends any deletion.
func (p *planner) cancelDeletion() {
	record := p.record
	if record.IsTerminating() {
		record.Generation++
	}
	record.Source = p.desired.Source
	record.Deletion.RequestedAt = time.Time{}
	p.transitionTo(&record.Deletion.Phase, DeletionNone)
}
