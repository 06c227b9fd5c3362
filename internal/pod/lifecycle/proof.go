package lifecycle

import (
	"time"

	"berth/internal/pod"
)

// advanceProof stops the standby run, and proves the run of Current, once that has been ready for its minimum duration.
func (p *planner) advanceProof(run RunState) {
	record, current := p.record, p.record.Current
	if !p.checkMinReady(current, run) {
		return
	}
	if current.Phase != PhaseStabilizing || current.IsProven() || !p.didStandbyHoldTraffic() {
		p.markProven()
		return
	}
	p.transitionTo(&current.Phase, PhaseTakingOver)
	current.WaitsForTraffic = true
	current.resetReadyDeadline()
	record.Standby = nil
}

// didStandbyHoldTraffic reports whether clients may have kept their connections to the standby run for a part of the time
// in which Current was ready. A standby run that has crashed in that time had them until then.
func (p *planner) didStandbyHoldTraffic() bool {
	standby := p.record.Standby
	if standby == nil {
		return false
	}
	return p.observed.Runs[standby.RunNumber].HasConnections || standby.LastFailureAt.After(p.record.Current.ServingSince)
}

// checkMinReady reports whether run has been continuously ready for the minimum duration of instance. For an unproven
// revision, that duration starts only when every replaced run, which may hold the clients' connections, has exited.
func (p *planner) checkMinReady(instance *Instance, run RunState) bool {
	if !instance.IsProven() && p.hasReplacedAliveRun() {
		instance.WaitsForTraffic = true
		return false
	}
	if instance.WaitsForTraffic {
		instance.WaitsForTraffic = false
		instance.ServingSince = p.observed.Now
	}
	return p.checkReadyFor(instance, run, instance.Spec.Policy.GetMinReady())
}

// checkReadyFor reports whether run has been ready, without a failure, for duration.
func (p *planner) checkReadyFor(instance *Instance, run RunState, duration time.Duration) bool {
	readySince := findLatest(run.ReadySince, run.LastStartedAt, instance.LastFailureAt, instance.ServingSince)
	return run.Ready && p.checkDeadline(readySince.Add(duration))
}

// hasReplacedAliveRun reports whether a run that no instance references still has processes.
func (p *planner) hasReplacedAliveRun() bool {
	for runNumber, run := range p.observed.Runs {
		if run.Phase.IsAlive() && p.record.FindInstance(runNumber) == nil {
			return true
		}
	}
	return false
}

// markProven records that the run of Current is proven. The standby run is stopped, and the fallbacks are kept only for
// the rollback window.
func (p *planner) markProven() {
	record, current := p.record, p.record.Current
	if !current.IsProven() {
		record.Fallbacks = p.proveRevision(&current.Revision)
		if record.isRequestedRevisionDeployed() {
			p.finishRequestedRollback()
		}
		if record.Reattempt.Phase == ReattemptRunning && record.Next == nil {
			p.endReattempt()
		}
	}
	p.markRunProven(current)
	if !current.Window.isOpen() {
		record.Fallbacks = nil
	}
	record.Standby = nil
	if !record.hasPendingReplacement() {
		p.completeRestart("")
	}
}

func (p *planner) markRunProven(instance *Instance) {
	p.transitionTo(&instance.Phase, PhaseProven)
	instance.Failure = Failure{}
	instance.resetReadyDeadline()
}

// proveRevision records the first proof of revision, opens its rollback window, and returns the targets for that window.
func (p *planner) proveRevision(revision *Revision) []Revision {
	p.transitionTo(&revision.Maturity, MaturityProven)
	p.emitRevisionEvent(pod.EventProven, revision, "")
	if revision.Spec.Job {
		return nil
	}
	p.record.setHistoryResult(revision, pod.ResultProven, Failure{})
	targets := excludeRevision(p.record.Fallbacks, revision)
	if proven := selectProven(targets, maxProvenFallbacks); len(proven) > 0 {
		targets = proven
	}
	if len(targets) == 0 || revision.Spec.Policy.GetRollbackWindow() <= 0 {
		return nil
	}
	revision.Window = RollbackWindow{OpenedAt: p.observed.Now}
	return targets
}
