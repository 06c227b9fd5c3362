package lifecycle

import (
	"fmt"
	"time"

	"berth/internal/pod"
)

const (
	// WindowFailureLimit is the number of failures within its rollback window at which a proven revision is rolled back.
	WindowFailureLimit = 3
	// minWindowReadyDeadline is the shortest time for which a proven revision must lack readiness to be rolled back.
	minWindowReadyDeadline = time.Minute
)

func (r *Revision) getWindowEnd() time.Time {
	return r.Window.OpenedAt.Add(r.Spec.Policy.GetRollbackWindow())
}

// expireRollbackWindow closes the window of Current, and drops the fallbacks, when it ends.
func (p *planner) expireRollbackWindow() {
	record, current := p.record, p.record.Current
	if current == nil || !current.Window.isOpen() {
		return
	}
	if current.Window.OpenedAt.After(p.observed.Now) {
		current.Window.OpenedAt = p.observed.Now // the wall clock was set back before this boot
	}
	if len(record.Fallbacks) == 0 || p.checkDeadline(current.getWindowEnd()) {
		current.Window = RollbackWindow{}
		record.Fallbacks = nil
	}
}

// detectWindowFailure returns the failure of a proven Current whose rollback window is open, or the zero value.
func (p *planner) detectWindowFailure(run RunState, failures []RunFailure) Failure {
	current := p.record.Current
	isDependencySuspected := p.record.Reattempt.Phase != ReattemptNone
	if failure := p.detectCrashLoop(current, run, failures, isDependencySuspected); failure.Message != "" {
		return failure
	}
	isReset := current.DeadlinePaused && current.ReadyDeadlineElapsed == 0
	switch {
	case isDependencySuspected, run.Phase == pod.RunFinished, !p.observed.Now.Before(current.getWindowEnd()):
		return Failure{}
	case run.Ready && isReset, run.getLastFailure().ExitedCleanly && (len(failures) > 0 || run.isInBackoff()),
		p.checkReadyFor(current, run, current.Spec.Policy.GetMinReady()):
		current.resetReadyDeadline()
		return Failure{}
	}
	limit := max(current.Spec.Policy.ReadyDeadline, minWindowReadyDeadline)
	if !p.checkReadyDeadline(run, limit) {
		return Failure{}
	}
	message := fmt.Sprintf("not ready for %v within the rollback window: %s", limit, run.NotReadyMessage)
	return Failure{Reason: pod.ReasonReadyDeadlineExceeded, Message: message}
}

// detectCrashLoop counts failures against the rollback window of instance, and returns a failure at WindowFailureLimit.
//
// Only a proven run counts, because a run after a boot may start before its dependencies. If isDependencySuspected is set,
// only the failure of a process that ran for the minimum duration counts, which happens once per outage.
func (p *planner) detectCrashLoop(instance *Instance, run RunState, failures []RunFailure, isDependencySuspected bool) Failure {
	policy := instance.Spec.Policy
	for _, failure := range failures {
		isShortLived := failure.StartedAt.IsZero() || failure.FinishedAt.Sub(failure.StartedAt) < max(policy.GetMinReady(), briefRetryPeriod)
		switch {
		case instance.Phase != PhaseProven, failure.ExitedCleanly, failure.FinishedAt.After(instance.getWindowEnd()):
		case isDependencySuspected && isShortLived:
		default:
			instance.countWindowFailure(failure)
		}
	}
	if run.Ready {
		instance.Burst = FailureBurst{}
	}
	failureCount := instance.Window.FailureCount + instance.Burst.RepeatCount
	if failureCount < WindowFailureLimit {
		return Failure{}
	}
	hasAttemptFailed := run.isInBackoff() && !instance.LastFailureExcused && p.observed.HostFault == ""
	if instance.Window.FailureCount < WindowFailureLimit && (!hasAttemptFailed || !p.checkDeadline(instance.Burst.Until)) {
		return Failure{}
	}
	message := fmt.Sprintf("failed %d times within the rollback window of %v: %s",
		failureCount, policy.GetRollbackWindow(), run.getLastFailure().Message)
	return Failure{Reason: pod.ReasonCrashLoop, Message: message}
}

// countWindowFailure adds failure to the open burst, or starts a new one and makes the repeats of the last one final.
func (i *Instance) countWindowFailure(failure RunFailure) {
	if failure.FinishedAt.Before(i.Burst.Until) {
		i.Burst.RepeatCount++
		return
	}
	i.Window.FailureCount += 1 + i.Burst.RepeatCount
	i.Burst = FailureBurst{Until: failure.FinishedAt.Add(briefRetryPeriod)}
}

// revokeProof makes a revision that has failed within its rollback window unproven.
func (p *planner) revokeProof(instance *Instance) {
	p.transitionTo(&instance.Maturity, MaturityWasReady)
	instance.Window = RollbackWindow{}
	instance.Burst = FailureBurst{}
}
