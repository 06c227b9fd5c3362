package lifecycle

import (
	"cmp"
	"slices"

	"berth/internal/pod"
)

// Peers gives a plan access to the other pods. Within one reconcile, repeated calls return the same result.
type Peers interface {
	// GetPeer returns the state of the pod name.
	GetPeer(name pod.Name) Peer
	// ListDependents returns the pods whose TargetDependencies or RunDependencies include the observer, sorted by name.
	ListDependents() []Peer
}

// Peer is the state of another pod, as far as it decides the order of launches and removals. The zero value describes a
// pod that is not declared.
type Peer struct {
	Name pod.Name
	// IsOutdated is set if the pod has not been reconciled since the observer's intent changed. One write to a source can
	// change both pods, so no other field is reliable then.
	IsOutdated bool
	// IsDeclared is false if the pod does not exist, or if its key is deleted.
	IsDeclared bool
	// IsDeparting is set if the key is deleted, and the pod has processes or is in its deletion grace period.
	IsDeparting bool

	// TargetDependencies are those of the spec that the pod is going to run, and DeployedDependencies those of its deployed
	// revision. RunDependencies also includes those of the standby run.
	TargetDependencies, DeployedDependencies []pod.Dependency
	RunDependencies                          []pod.Name

	HasStarted, IsReady, HasSucceeded bool
	// HasRunFailed is set if the deployed revision has failed with no rollback, or if the manifest was rejected and none is deployed.
	HasRunFailed bool
	// IsIdleJob is set for a job that is not going to run for a revision that is already deployed: a one-shot that has no
	// run, or a job that succeeded in an earlier boot and has no usable manifest in this one.
	IsIdleJob bool

	Update PeerUpdate
	// Problem completes the clause "the pod ..." if Update is PeerStalled or PeerFailed.
	Problem string
	// BlockedBy is the pod that must release a port or data before this pod can proceed, if any.
	BlockedBy pod.Name

	// Change is non-zero while a new revision of a pod with dependencies waits for its launch.
	Change RevisionChange
	// IsOneShot is set for a one-shot, and CanRerun if that runs again for a change that OneShotCause does not cover.
	IsOneShot, CanRerun bool
	OneShotCause        OneShotCause
}

// PeerUpdate classifies the update of a Peer to its latest manifest.
type PeerUpdate int

const (
	// PeerSettled means that no update is in progress. A first deployment is settled from its launch, because it replaces nothing.
	PeerSettled PeerUpdate = iota
	// PeerUpdating means that the update is expected to end without intervention.
	PeerUpdating
	// PeerStalled means that the pod is stopped, retries an operation, or waits for another pod that does not proceed.
	PeerStalled
	// PeerFailed means that the latest manifest was rejected, has failed or was rolled back.
	PeerFailed
)

// BuildPeer returns the state of a pod for its dependents and dependencies. status is the result of BuildStatus.
func BuildPeer(record *Record, desired Intent, observed Observation, status *pod.Status) Peer {
	peer := Peer{Name: record.Name, IsDeclared: desired.Presence != PresenceAbsent && record.Deletion.Phase == DeletionNone}
	peer.IsDeparting = !peer.IsDeclared && (observed.HasAliveRun() || record.Deletion.Phase == DeletionGracePeriod)
	peer.RunDependencies = record.ListRunDependencies()
	if record.Current != nil {
		peer.DeployedDependencies = listDeployedDependencies(&record.Current.Revision, desired.Spec)
	}
	if !peer.IsDeclared {
		return peer
	}
	peer.TargetDependencies = peer.DeployedDependencies
	if target := record.GetTargetSpec(desired); target != nil {
		peer.TargetDependencies = target.Policy.DependsOn
		peer.IsOneShot = target.OneShot
	}
	peer.setUpdate(record, desired, observed, status)
	peer.setRunState(record, status)
	peer.Change = record.getRevisionChange()
	peer.CanRerun = desired.Spec != nil && record.canRerun()
	peer.OneShotCause = record.OneShotCause
	return peer
}

// ListRunDependencies returns the sorted names of the pods that must outlast the runs of this one.
func (r *Record) ListRunDependencies() []pod.Name {
	var names []pod.Name
	for _, instance := range append([]*Instance{r.Current, r.Standby}, r.Schedule.EarlierRuns...) {
		if instance == nil {
			continue
		}
		for _, dependency := range instance.Spec.Policy.DependsOn {
			names = append(names, dependency.Pod)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// listDeployedDependencies returns the dependencies of revision. Those that desiredSpec lacks are optional, because the
// same edit may have removed their pods. desiredSpec may be nil.
func listDeployedDependencies(revision *Revision, desiredSpec *pod.Spec) []pod.Dependency {
	dependencies := slices.Clone(revision.Spec.Policy.DependsOn)
	for i := range dependencies {
		if desiredSpec != nil && !hasDependency(desiredSpec.Policy.DependsOn, dependencies[i].Pod) {
			dependencies[i].Optional = true
		}
	}
	return dependencies
}

func hasDependency(dependencies []pod.Dependency, name pod.Name) bool {
	return slices.ContainsFunc(dependencies, func(dependency pod.Dependency) bool { return dependency.Pod == name })
}

// setUpdate sets Update, Problem and BlockedBy.
func (p *Peer) setUpdate(record *Record, desired Intent, observed Observation, status *pod.Status) {
	p.Problem = record.describeUpdateFailure(status)
	switch {
	case !record.StopRequested && !record.isIntentProcessed(desired, observed) && status.Update != pod.UpdateRetrying &&
		status.Reason != pod.ReasonUpdateDeferred:
		p.Problem = ""
		p.Update = PeerUpdating
	case p.Problem != "":
		p.Update = PeerFailed
	default:
		p.Problem = record.describeStall(observed, status)
		if p.Problem != "" {
			p.Update = PeerStalled
		} else if record.isReplacingRun() {
			p.Update = PeerUpdating
		}
	}
	if instance := cmp.Or(record.Next, record.Current); status.Reason == pod.ReasonWaitingForPod && instance != nil {
		if blocker, _ := observed.findBlocker(instance); blocker.IsDeparting {
			p.BlockedBy = blocker.Pod
		}
	}
}

// describeUpdateFailure returns Peer.Problem for PeerFailed, or "". A failure that the pod only inherits from a dependency is
// excluded: each dependent finds the original one, which is never older than its own intent.
func (r *Record) describeUpdateFailure(status *pod.Status) string {
	switch {
	case status.Reason == pod.ReasonDependencyFailed:
		return ""
	case status.Reason == pod.ReasonRollbackRequested:
		return "was " + status.Message
	case status.Update == pod.UpdateRejected:
		return "was rejected: " + status.Message
	case status.Update == pod.UpdateRolledBack:
		return "was rolled back: " + status.Message
	case status.Update == pod.UpdateFailed:
		return "has failed: " + status.Message
	case r.hasFailedRerun():
		return "could not run again: " + r.Restart.Error + "; `berth restart " + string(r.Name) + "` repeats the attempt"
	}
	return ""
}

// describeStall returns Peer.Problem for PeerStalled, or "".
func (r *Record) describeStall(observed Observation, status *pod.Status) string {
	current := r.Current
	isCompleted := current != nil && current.Phase == PhaseCompleted
	switch {
	case r.StopRequested && (!isCompleted || current.Spec.OneShot || current.IntentHash != r.IntentHash):
		return "is stopped by `berth stop`"
	case status.Update == pod.UpdateRetrying:
		return "is retrying: " + status.Message
	case r.findAnyDependencyWait(observed).level.isStalled():
		return "waits for its own dependencies"
	case r.Next != nil:
		if blocker, _ := observed.findBlocker(r.Next); blocker.IsStalled {
			return "is " + blocker.formatMessage()
		}
	case status.Reason == pod.ReasonUpdateDeferred:
		if isCompleted {
			return "is not updated: " + status.Message
		}
	case current == nil || current.IsSuspended() && !current.Spec.Scheduled:
		return "has no manifest that can be launched"
	case current.Phase == PhaseFailed && !status.Ready:
		return "is not ready: " + current.Failure.Message
	}
	return ""
}

// isReplacingRun reports whether a run is about to replace another, or has replaced one that may still be restored.
func (r *Record) isReplacingRun() bool {
	current := r.Current
	switch {
	case r.hasPendingReplacement() || r.RollbackRequest.Phase != RequestNone || r.Reattempt.Phase == ReattemptObserving:
		return true
	case current == nil || current.Phase == PhaseCompleted:
		return false
	case current.Spec.Job:
		return current.IntentHash != r.IntentHash
	}
	return r.Restart.Phase != RestartNone || !current.IsProven() && (r.Standby != nil || len(r.Fallbacks) > 0)
}

// setRunState sets the fields that describe the deployed revision. Update must have been set.
func (p *Peer) setRunState(record *Record, status *pod.Status) {
	current := record.Current
	isInactive := current == nil || current.Phase == PhaseCompleted || current.IsSuspended()
	hasSucceededEarlier := current != nil && current.Spec.Job && current.IsSuspended() && current.IsProven()
	p.IsIdleJob = p.Update != PeerUpdating && (p.IsOneShot && (isInactive || p.Update == PeerStalled) || hasSucceededEarlier)
	switch {
	case current == nil:
		p.HasRunFailed = p.Update == PeerFailed
	case current.Spec.Scheduled:
		p.HasStarted = true
		p.IsReady = true
		p.HasSucceeded = true
	case current.Phase == PhaseCompleted:
		p.HasStarted = current.Result.ProcessStarted
		p.IsReady = current.Result.Succeeded
		p.HasSucceeded = current.Result.Succeeded
		p.HasRunFailed = !current.Result.Succeeded && p.Update == PeerFailed
	default:
		p.HasStarted = status.Ready || current.isLaunched() && haveMainContainersStarted(&current.Spec, status.Containers)
		p.IsReady = status.Ready && !current.Spec.Job
		p.HasRunFailed = current.Phase == PhaseFailed && !current.IsProven() && p.Update == PeerFailed
	}
}

func haveMainContainersStarted(spec *pod.Spec, statuses []pod.ContainerStatus) bool {
	for i := range spec.Containers {
		container := &spec.Containers[i]
		hasStarted := func(status pod.ContainerStatus) bool { return status.Name == container.Name && status.StartedAt != nil }
		if container.Role == pod.RoleMain && !slices.ContainsFunc(statuses, hasStarted) {
			return false
		}
	}
	return true
}

// describeUnmetCondition completes the clause "the pod ..." if the pod does not meet condition, and otherwise returns "".
func (p *Peer) describeUnmetCondition(condition pod.DependencyCondition) string {
	switch {
	case condition == pod.DependencyStarted && !p.HasStarted:
		return "has not started"
	case condition == pod.DependencySucceeded && !p.HasSucceeded:
		return "has not succeeded yet"
	case condition == pod.DependencyReady && !p.IsReady:
		return "is not ready"
	}
	return ""
}
