package lifecycle

import (
	"cmp"

	"berth/internal/pod"
)

// evaluateCurrentRun advances a launched Current until it is proven, fails or completes.
func (p *planner) evaluateCurrentRun() {
	current := p.record.Current
	if !current.isLaunched() {
		return
	}
	run := p.observed.Runs[current.RunNumber]
	if run.ProcessStarted {
		p.markDataMigrated()
	}
	if run.HealthCheck != HealthCheckUnknown {
		current.PassedHealthCheck = run.HealthCheck == HealthCheckPassing
	}
	hookFailure := p.runPostLaunchHooks(run)
	if !current.Spec.Job {
		p.evaluateFailures(run, hookFailure)
	}
	if p.record.Current != current {
		return // rolled back
	}
	if run.Ready && !current.HasBeenReady {
		p.markReady()
	}
	switch {
	case !current.PostLaunchHooksDone:
	case run.Phase == pod.RunFinished:
		p.markCompleted(run.Result)
	case current.Phase != PhaseProven:
		p.advanceProof(run)
	}
}

// evaluateFailures applies the rules for an unproven run, and those of the rollback window, to the run of Current.
func (p *planner) evaluateFailures(run RunState, hookFailure Failure) {
	current := p.record.Current
	failures := p.consumeFailures(current, run)
	p.observeRollbackTarget(run, failures)
	if current.isUnderEvaluation() {
		if failure := p.detectRunFailure(run, failures, hookFailure); failure.Message != "" {
			p.handleRunFailure(failure)
		}
	}
	if p.record.Current != current || current.isUnderEvaluation() || !current.Window.isOpen() {
		return
	}
	if failure := p.detectWindowFailure(run, failures); failure.Message != "" {
		p.revokeProof(current)
		p.handleRunFailure(failure)
	}
}

// runPostLaunchHooks requests OpPostLaunch for a started run until it returns. The result is non-zero only in the plan
// that observes its failure. Hooks that fail during a host fault run again when the fault has ended.
func (p *planner) runPostLaunchHooks(run RunState) Failure {
	current, hasHostFault := p.record.Current, p.observed.HostFault != ""
	if current.PostLaunchHooksDone || run.Phase == pod.RunCreated || current.HooksDeferred && hasHostFault {
		return Failure{}
	}
	status := p.requestOperation(Operation{Kind: OpPostLaunch, RunNumber: current.RunNumber})
	current.HooksDeferred = status.Error != "" && hasHostFault && current.isUnderEvaluation() && !current.Spec.Job
	current.PostLaunchHooksDone = status.Done || status.Error != "" && !current.HooksDeferred
	if status.Error == "" || current.HooksDeferred {
		return Failure{}
	}
	return Failure{Reason: cmp.Or(status.Reason, pod.ReasonHookFailed), Message: status.Error}
}

// markDataMigrated records that Current may have changed its persistent data, which the fallbacks may be unable to read.
func (p *planner) markDataMigrated() {
	record := p.record
	if len(record.Fallbacks) == 0 || !record.Current.HasUnsharedData(record.Current.Spec.Policy) {
		return
	}
	for i := range record.Fallbacks {
		record.Fallbacks[i].DataMayBeMigrated = true
	}
}

// markDataMigratedIfStarting precedes the drop of Current's run, whose first process may start after the last observation.
func (p *planner) markDataMigratedIfStarting() {
	if current := p.record.Current; current.isLaunched() && len(p.observed.Runs[current.RunNumber].Failures) == 0 {
		p.markDataMigrated()
	}
}

// markReady records that the run of Current is ready for the first time.
func (p *planner) markReady() {
	current := p.record.Current
	current.HasBeenReady = true
	if p.record.Standby != nil {
		current.ServingSince = p.observed.Now // this plan changes the route
	}
	if current.Phase == PhaseStarting {
		p.transitionTo(&current.Phase, PhaseStabilizing)
	}
	if current.IsProven() {
		p.transitionTo(&current.Maturity, MaturityProven)
	} else {
		p.transitionTo(&current.Maturity, MaturityWasReady)
	}
	p.emitRevisionEvent(pod.EventReady, &current.Revision, "")
}

// markCompleted records that the run of Current has exited with result.
func (p *planner) markCompleted(result *RunResult) {
	record, current := p.record, p.record.Current
	current.ProvenBeforeCompletion = current.Phase == PhaseProven
	p.transitionTo(&current.Phase, PhaseCompleted)
	current.Result = result
	record.Standby = nil
	if result.Succeeded {
		p.markSucceeded()
	}
	p.recordRunResult(current, result)
	p.endReattempt()
	if record.RollbackRequest.Phase == RequestInProgress {
		record.completeRollbackRequest(result.Message)
	}
	if !record.hasPendingReplacement() {
		p.completeRestart(result.Message)
	}
}

// markSucceeded records that the run of Current has exited with code 0, which proves its revision.
func (p *planner) markSucceeded() {
	current := p.record.Current
	if current.wasReady() {
		p.transitionTo(&current.Maturity, MaturityProven)
	} else {
		p.transitionTo(&current.Maturity, MaturitySucceeded)
	}
	current.Failure = Failure{}
	p.record.Fallbacks = nil
}
