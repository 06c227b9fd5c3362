package lifecycle

import (
	"fmt"
	"time"

	"berth/internal/pod"
)

const (
	// OverlapRetryPeriod is how long after its first crash a run that has never been ready gets further attempts, if a
	// standby run serves meanwhile.
	OverlapRetryPeriod = 15 * time.Second
	// briefRetryPeriod takes its place if no other run serves, so it prolongs an outage. It includes the supervisor's
	// restart after 1.5 s, which outlasts a one-second restart of a dependency.
	briefRetryPeriod = 2 * time.Second
	// maxBriefRetryUptime bounds that outage: a process that needed longer to fail is not attempted again.
	maxBriefRetryUptime = 20 * time.Second
	// takeoverReadyDeadline replaces a longer ready deadline in PhaseTakingOver, where no other run can serve.
	takeoverReadyDeadline = 15 * time.Second

	// deadlineCheckpoints is how many times per ready deadline the elapsed time is stored. If the agent is killed, the
	// time since the last checkpoint is not counted.
	deadlineCheckpoints = 10
	// maxCheckpointIntervals limits what one checkpoint adds. A longer gap means that the agent was not running.
	maxCheckpointIntervals = 2
)

// consumeFailures returns the failures of run that no earlier plan has handled, except those that a host fault excuses.
func (p *planner) consumeFailures(instance *Instance, run RunState) []RunFailure {
	var failures []RunFailure
	handledUntil := instance.LastFailureAt
	for _, failure := range run.Failures {
		if !failure.FinishedAt.After(handledUntil) {
			continue
		}
		instance.LastFailureAt = findLatest(instance.LastFailureAt, failure.FinishedAt)
		instance.LastFailureExcused = p.isExcused(failure)
		if instance.LastFailureExcused {
			instance.resetReadyDeadline() // the next process needs the whole time to start
		} else {
			failures = append(failures, failure)
		}
	}
	return failures
}

// isExcused reports whether failure may have been caused by the host.
func (p *planner) isExcused(failure RunFailure) bool {
	return failure.HostFault != "" || p.observed.HostFault != ""
}

// detectRunFailure returns the failure of the unproven run of Current, or the zero value.
func (p *planner) detectRunFailure(run RunState, failures []RunFailure, hookFailure Failure) Failure {
	current := p.record.Current
	if p.observed.HostFault != "" {
		current.RetryUntil = time.Time{} // the fault may prevent the attempts
	}
	for _, failure := range failures {
		if !p.allowRetry(run, failure) {
			return Failure{Reason: pod.ReasonContainerFailed, Message: failure.Message}
		}
	}
	isRetrying := !current.HasBeenReady && !current.RetryUntil.IsZero() && !current.LastFailureExcused
	isAttemptDue := !run.RestartDueAt.IsZero() && run.RestartDueAt.Before(current.RetryUntil)
	switch {
	case hookFailure.Message != "":
		return hookFailure
	case run.Phase == pod.RunFinished:
		return Failure{}
	case isRetrying && run.isInBackoff() && !isAttemptDue && p.checkDeadline(current.RetryUntil):
		return Failure{Reason: pod.ReasonContainerFailed, Message: run.getLastFailure().Message}
	}
	return p.detectUnreadiness(run)
}

// allowRetry reports whether the run of Current gets a further attempt after failure, because a dependency may be
// restarting. The first call starts the retry period.
func (p *planner) allowRetry(run RunState, failure RunFailure) bool {
	current := p.record.Current
	if current.HasBeenReady || failure.StartedAt.IsZero() || run.Result != nil && !run.Result.Succeeded {
		return false
	}
	switch {
	case !current.RetryUntil.IsZero():
	case p.record.Standby != nil:
		current.RetryUntil = failure.FinishedAt.Add(OverlapRetryPeriod)
	case failure.FinishedAt.Sub(failure.StartedAt) < maxBriefRetryUptime:
		current.RetryUntil = failure.FinishedAt.Add(briefRetryPeriod)
	}
	return failure.FinishedAt.Before(current.RetryUntil)
}

// detectUnreadiness returns a failure if the unproven run of Current is not ready at its ready deadline. A run that has
// been ready has its minimum duration in addition.
func (p *planner) detectUnreadiness(run RunState) Failure {
	current := p.record.Current
	policy := current.Spec.Policy
	limit, summary := policy.ReadyDeadline, fmt.Sprintf("not ready within %v", policy.ReadyDeadline)
	switch {
	case current.Phase == PhaseTakingOver && current.WaitsForTraffic && run.Ready:
		current.resetReadyDeadline()
		return Failure{}
	case current.Phase == PhaseTakingOver:
		limit = min(limit, takeoverReadyDeadline) + policy.GetMinReady()
		summary = "lost readiness after the previous run was stopped"
	case current.HasBeenReady:
		limit += policy.GetMinReady()
		summary = fmt.Sprintf("%s, for %v without interruption", summary, policy.GetMinReady())
	}
	if !p.checkReadyDeadline(run, limit) {
		return Failure{}
	}
	return Failure{Reason: pod.ReasonReadyDeadlineExceeded, Message: summary + ": " + run.NotReadyMessage}
}

// checkReadyDeadline reports whether run is not ready after limit, and otherwise checkpoints the elapsed time. Time counts
// only while an agent is probing, the host has no fault, and the run is not in a backoff that a fault has caused.
func (p *planner) checkReadyDeadline(run RunState, limit time.Duration) bool {
	current, now := p.record.Current, p.observed.Now
	interval := max(limit/deadlineCheckpoints, time.Second)
	if p.observed.HostFault != "" || current.LastFailureExcused && run.isInBackoff() {
		current.DeadlinePaused = true
		p.scheduleRequeue(now.Add(interval))
		return false
	}
	if current.DeadlinePaused {
		current.DeadlinePaused = false
		current.ElapsedUpdatedAt = now
	}
	countedFrom := findLatest(current.LaunchedAt, current.ElapsedUpdatedAt, p.observed.ProbingSince)
	elapsed := current.ReadyDeadlineElapsed + min(max(now.Sub(countedFrom), 0), maxCheckpointIntervals*interval)
	if elapsed < limit {
		p.scheduleRequeue(now.Add(limit - elapsed))
	} else if !run.Ready {
		return true
	}
	if p.checkDeadline(countedFrom.Add(interval)) {
		current.ReadyDeadlineElapsed = elapsed
		current.ElapsedUpdatedAt = now
		p.scheduleRequeue(now.Add(interval))
	}
	return false
}
