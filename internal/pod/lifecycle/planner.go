package lifecycle

import (
	"cmp"
	"slices"
	"time"

	"berth/internal/pod"
)

// Plan is the result of one reconcile step. The caller stores Record first, and then applies the effects in field order.
// Every effect is idempotent, and plans repeat it until its result is observed.
type Plan struct {
	Record Record
	// SyncRecord is set if Record must be synced to disk before any effect is applied.
	SyncRecord bool
	Events     []pod.Event

	// Operations lists the operations to start or continue. All others are canceled.
	Operations []Operation
	// StopRuns lists the runs to stop gracefully. StartRun is the run to start, or 0.
	StopRuns []int
	StartRun int
	// PendingStartRun is a run that waits only for the runs in StopRuns, or already stopping, to exit. The supervisor starts it
	// if the agent is gone by then. Zero cancels an earlier request.
	PendingStartRun int
	// DeleteRecord is set if the record is all that remains of a deleted pod.
	DeleteRecord bool
	// RequeueAt, unless zero, is when to compute a plan again even if no input changes.
	RequeueAt time.Time

	// Err reports an invalid state transition. The plan then has the unchanged record and must not be applied.
	Err error
}

// ComputePlan returns the next step for one pod. It does not modify its arguments.
func ComputePlan(record Record, desired Intent, observed Observation) Plan {
	p := planner{plan: Plan{Record: record.clone()}, desired: desired, observed: observed}
	p.record = &p.plan.Record

	// Update the record from the observed state, and then from the desired state.
	p.record.addMissingHistory(p.getWallTime())
	p.handleReboot()
	p.handleMachineChange()
	p.handleLostRuns()
	p.evaluateStandbyRun()
	p.evaluateEarlierRuns()
	p.evaluateCurrentRun()
	p.handleIntentChange()
	p.handleDeletion()

	// Select the instances.
	switch {
	case p.record.mustStop():
		p.suspendRuns()
	case p.record.Deletion.Phase == DeletionGracePeriod:
		p.postponeNext()
	default:
		p.selectInstances()
	}
	p.advanceSchedule()
	p.expireRollbackWindow()
	p.record.updateHistory()

	// Derive the effects that make the host match them.
	p.launchCurrent()
	p.updateRouting()
	p.expireLoadBalancerDrain()
	p.removeUnreferencedRuns()
	p.selectPendingStart()
	p.plan.Operations = slices.DeleteFunc(p.plan.Operations, p.isConsumed)

	if p.plan.Err != nil {
		return Plan{Record: record, Err: p.plan.Err}
	}
	return p.plan
}

// planner holds the inputs and the partial result of ComputePlan.
type planner struct {
	plan Plan
	// record points to plan.Record.
	record   *Record
	desired  Intent
	observed Observation
}

// selectInstances sets Next and Current for a pod that is neither stopped nor being deleted.
func (p *planner) selectInstances() {
	p.requestOneShotRerun()
	if p.record.Pin != nil {
		p.prepareRequestedRevision()
	} else {
		p.prepareDesiredRevision()
	}
	p.reconsiderRollback()
	p.beginRestart()
	p.beginReattempt()
	p.provisionNext()
	p.freeDiskForUpdate()
	p.completeDecidedRestart()
	p.resumeIfCurrent()
}

func (p *planner) getWallTime() time.Time { return p.observed.Now.Add(p.observed.WallClockOffset) }

// transitionTo calls applyTransition, and fails the plan with the first error.
func (p *planner) transitionTo[S state[S]](current *S, next S) {
	p.plan.Err = cmp.Or(p.plan.Err, applyTransition(current, next))
}

func (p *planner) emitEvent(kind pod.EventKind, revisionHash pod.Hash, message string) {
	event := pod.Event{Time: p.observed.Now, Pod: p.record.Name, Kind: kind, RevisionHash: revisionHash, Message: message}
	p.plan.Events = append(p.plan.Events, event)
}

func (p *planner) emitRevisionEvent(kind pod.EventKind, revision *Revision, message string) {
	p.emitEvent(kind, revision.IntentHash, message)
	p.plan.Events[len(p.plan.Events)-1].Digests = revision.Digests
}

// emitFailureEvent also names the digests in the message, because one manifest can have several revisions.
func (p *planner) emitFailureEvent(kind pod.EventKind, revision *Revision, message string) {
	p.emitRevisionEvent(kind, revision, message+formatDigests(revision.Digests))
}

// checkDeadline reports whether deadline has passed. If it has not, the plan is requeued no later than deadline.
func (p *planner) checkDeadline(deadline time.Time) bool {
	if !p.observed.Now.Before(deadline) {
		return true
	}
	p.scheduleRequeue(deadline)
	return false
}

func (p *planner) scheduleRequeue(requeueAt time.Time) {
	if p.plan.RequeueAt.IsZero() || requeueAt.Before(p.plan.RequeueAt) {
		p.plan.RequeueAt = requeueAt
	}
}

// requestOperation adds operation to the plan and returns its observed status.
func (p *planner) requestOperation(operation Operation) OperationStatus {
	p.plan.Operations = append(p.plan.Operations, operation)
	return p.observed.Operations[operation]
}

// isConsumed reports whether this plan has used the result of operation, or has dropped the instance that it was for.
func (p *planner) isConsumed(operation Operation) bool {
	status := p.observed.Operations[operation]
	switch operation.Kind {
	case OpPrepare:
		return status.Done || status.Rejected || p.record.LastPrepared == operation.PrepareKey
	case OpProvision:
		return p.record.FindInstance(operation.RunNumber) == nil
	case OpPostLaunch:
		return p.record.FindInstance(operation.RunNumber) == nil || status.Done || status.Error != ""
	default:
		return false
	}
}

func findLatest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
