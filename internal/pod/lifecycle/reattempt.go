package lifecycle

import (
	"time"

	"berth/internal/pod"
)

// A rollback is final only once its target has run without a failure. If the target fails too, the cause may be a
// dependency of both revisions, so they are deployed in turn until one is ready.

const (
	// initialReattemptDelay doubles with each attempt, up to maxReattemptDelay.
	initialReattemptDelay = 4 * time.Second
	maxReattemptDelay     = time.Minute
	// maxAttemptsWhileReady limits how often a ready rollback target is replaced, so that a bad release and a target that
	// fails now and then do not alternate indefinitely.
	maxAttemptsWhileReady = 3
	// sharedCausePeriod is how long before a rollback a failure of the standby run suggests the same cause.
	sharedCausePeriod = 5 * time.Second
)

func (p *planner) enterReattemptPhase(phase ReattemptPhase) {
	p.transitionTo(&p.record.Reattempt.Phase, phase)
	p.record.Reattempt.Since = p.observed.Now
}

// endReattempt makes the rollback, if there is one, final.
func (p *planner) endReattempt() { p.record.Reattempt = Reattempt{} }

// getReattemptRevision returns the revision that may be attempted again, or nil.
func (r *Record) getReattemptRevision() *Revision {
	if r.Reattempt.Phase == ReattemptNone || r.Reattempt.Substitute != nil || r.Rollback == nil {
		return r.Reattempt.Substitute
	}
	return r.Rollback.Revision
}

// isSubstituteFailure reports whether a revision that is not the desired one deserves another attempt after failure: it
// was in a crash loop within its rollback window or was already being attempted again, and no other revision will follow.
func (r *Record) isSubstituteFailure(failure Failure) bool {
	if r.Reattempt.Phase != ReattemptNone {
		return r.Reattempt.Phase == ReattemptRunning && r.Reattempt.Substitute != nil
	}
	return failure.Reason == pod.ReasonCrashLoop && r.Next == nil && (r.isRolledBack() || r.Rejection != nil)
}

// beginObserving starts to observe Current, which has just replaced a failed revision. substitute is nil if that is the
// revision of the latest manifest.
func (p *planner) beginObserving(substitute *Revision) {
	record, target := p.record, p.record.Current
	wasAttemptInconclusive := record.Reattempt.Phase == ReattemptRunning && !record.Reattempt.TargetWasReady
	if record.Reattempt.Phase != ReattemptRunning {
		p.endReattempt()
	}
	p.enterReattemptPhase(ReattemptObserving)
	record.Reattempt.Substitute = substitute
	hasFailedRecently := p.observed.Now.Sub(target.LastFailureAt) < sharedCausePeriod
	if wasAttemptInconclusive || target.isLaunched() && (hasFailedRecently || !p.observed.Runs[target.RunNumber].Ready) {
		p.enterReattemptPhase(ReattemptScheduled)
		return
	}
	p.scheduleRequeue(p.observed.Now.Add(target.getStablePeriod()))
}

// getStablePeriod returns how long a run of the revision must be ready to show that its dependencies are available.
func (r *Revision) getStablePeriod() time.Duration {
	return max(r.Spec.Policy.GetMinReady(), briefRetryPeriod)
}

// observeRollbackTarget schedules another attempt if the run of Current has failed or lost readiness since the rollback,
// and makes the rollback final if it has been stable.
func (p *planner) observeRollbackTarget(run RunState, failures []RunFailure) {
	reattempt, target := p.record.Reattempt, p.record.Current
	switch {
	case reattempt.Phase != ReattemptObserving:
	case len(failures) > 0 || target.HasBeenReady && !run.Ready:
		p.enterReattemptPhase(ReattemptScheduled)
	case p.checkReadyFor(target, run, target.getStablePeriod()) && p.checkDeadline(reattempt.Since.Add(target.getStablePeriod())):
		p.endReattempt()
	}
}

// beginReattempt deploys the revision that was rolled back again, if that is scheduled and due.
func (p *planner) beginReattempt() {
	record, reattempt := p.record, &p.record.Reattempt
	if reattempt.Phase == ReattemptRunning && reattempt.Substitute != nil && record.Next == nil {
		if !record.Current.isEquivalent(reattempt.Substitute) {
			p.endReattempt() // the attempt was dropped before it started
		}
		return
	}
	if reattempt.Phase != ReattemptScheduled {
		return
	}
	if reattempt.CountWhileReady >= maxAttemptsWhileReady && p.observed.Runs[record.Current.RunNumber].Ready {
		p.endReattempt()
		return
	}
	isStillDesired := record.isRolledBack() && p.desired.Spec != nil && record.isPrepared() && record.Rejection == nil
	if reattempt.Substitute != nil {
		isStillDesired = record.isRolledBack() || record.Rejection != nil
	}
	if !isStillDesired || record.hasPendingReplacement() || !record.Current.isLaunched() || !p.checkReattemptDue() {
		return
	}
	reattempt.TargetWasReady = p.observed.Runs[record.Current.RunNumber].Ready
	reattempt.Count++
	if reattempt.TargetWasReady {
		reattempt.CountWhileReady++
	}
	p.enterReattemptPhase(ReattemptRunning)
	p.setNext(record.getReattemptRevision().resetResults())
	if record.Rollback != nil && record.Rollback.isEqual(record.Next.computeFingerprint()) {
		record.Rollback = nil
	}
	p.emitRevisionEvent(pod.EventRetrying, &record.Next.Revision, "the rollback target failed too; deploying this revision again")
}

// checkReattemptDue reports whether the rollback target has recovered, or has had its turn without becoming ready.
// A process that is still starting is not interrupted before the ready deadline.
func (p *planner) checkReattemptDue() bool {
	record, target := p.record, p.record.Current
	run := p.observed.Runs[target.RunNumber]
	if run.Ready {
		stablePeriod := briefRetryPeriod
		if !target.hasReadinessProbe() && !target.HealthCheckGates {
			stablePeriod = target.getStablePeriod() // readiness means only that the process has started
		}
		// An unproven target could not be restored if the attempt fails.
		return target.IsProven() && p.checkReadyFor(target, run, stablePeriod)
	}
	dueAt := record.Reattempt.Since.Add(record.computeReattemptDelay())
	if p.observed.HostFault != "" || !target.IsProven() && target.Phase != PhaseFailed || !p.checkDeadline(dueAt) {
		return false
	}
	startingSince := findLatest(record.Reattempt.Since, run.LastStartedAt, p.observed.ProbingSince)
	return run.isInBackoff() || target.LastFailureAt.After(dueAt) || p.checkDeadline(startingSince.Add(target.Spec.Policy.ReadyDeadline))
}

// computeReattemptDelay returns the minimum length of the rollback target's turn. If the desired revision needed its whole
// ready deadline to fail, the target gets the same time.
func (r *Record) computeReattemptDelay() time.Duration {
	delay := initialReattemptDelay
	for range r.Reattempt.Count {
		delay = min(2*delay, maxReattemptDelay)
	}
	if r.Reattempt.Substitute == nil && r.Rollback.Reason == pod.ReasonReadyDeadlineExceeded {
		return max(delay, r.Rollback.Revision.Spec.Policy.ReadyDeadline)
	}
	return delay
}
