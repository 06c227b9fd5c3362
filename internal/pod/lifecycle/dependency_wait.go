package lifecycle

import (
	"fmt"
	"slices"

	"berth/internal/pod"
)

// launchKind selects what a launch requires of the pod's direct and indirect dependencies.
type launchKind int

const (
	// launchRecovery restores a revision after a rollback or a lost run. Each dependency must meet its condition.
	launchRecovery launchKind = iota
	// launchRedeploy runs a revision again at a boot, a start, a restart or a requested rollback. It also waits for the updates
	// that are in progress.
	launchRedeploy
	// launchUpdate deploys a new revision, or runs a one-shot. The update of each dependency must also have succeeded.
	launchUpdate
)

// waitLevel orders the causes of a dependencyWait. The highest one is reported.
type waitLevel int

const (
	waitNone waitLevel = iota
	// waitProgressing is expected to end without intervention, and waitStalled is not.
	waitProgressing
	waitStalled
	waitFailed
	// waitOutdated is highest because any other cause may be obsolete once the outdated pod has been reconciled.
	waitOutdated
)

func (l waitLevel) isStalled() bool { return l == waitStalled || l == waitFailed }

// dependencyWait is the cause for which a launch waits. The zero value means that it does not wait.
type dependencyWait struct {
	level waitLevel
	pod   pod.Name
	// problem completes the clause "the pod ...".
	problem string
	// blockedPod is a dependency that waits in turn for a port or data of the waiting pod, if there is one.
	blockedPod pod.Name
}

// mergeWith returns the wait for both w and other.
func (w dependencyWait) mergeWith(other dependencyWait) dependencyWait {
	if other.level > w.level {
		return other.mergeWith(w)
	}
	if w.blockedPod == "" {
		w.blockedPod = other.blockedPod
	}
	return w
}

func (w dependencyWait) formatMessage() string {
	if w.level == waitFailed {
		return fmt.Sprintf("not launched, because its dependency %s %s", w.pod, w.problem)
	}
	return fmt.Sprintf("waiting for pod %s, which %s", w.pod, w.problem)
}

func (w dependencyWait) buildUpdateStatus() updateStatus {
	if w.level == waitFailed {
		return updateStatus{pod.UpdateFailed, pod.ReasonDependencyFailed, w.formatMessage()}
	}
	return updateStatus{pod.UpdateProgressing, pod.ReasonWaitingForDependency, w.formatMessage()}
}

// findDependencyWait returns what instance, which may be nil, must wait for. Next waits until it is promoted. Current waits
// only for a run number, so a pod whose previous run has been stopped for an update is always launched.
func (r *Record) findDependencyWait(instance *Instance, observed Observation) dependencyWait {
	if instance == nil || len(instance.Spec.Policy.DependsOn) == 0 || observed.Peers == nil {
		return dependencyWait{}
	}
	if instance != r.Next && instance.Phase != PhasePending {
		return dependencyWait{}
	}
	search := dependencySearch{
		peers: observed.Peers, kind: r.getLaunchKind(instance), path: []pod.Name{r.Name}, results: map[pod.Name]dependencyWait{},
	}
	if search.kind == launchUpdate {
		if instance == r.Next {
			search.change = r.getRevisionChange()
		}
		return search.checkDependencies(instance.Spec.Policy.DependsOn)
	}
	return search.checkDependencies(listDeployedDependencies(&instance.Revision, observed.DesiredSpec))
}

// findAnyDependencyWait returns the wait of Next or, if there is no Next, that of Current.
func (r *Record) findAnyDependencyWait(observed Observation) dependencyWait {
	if r.Next != nil {
		return r.findDependencyWait(r.Next, observed)
	}
	return r.findDependencyWait(r.Current, observed)
}

func (r *Record) getLaunchKind(instance *Instance) launchKind {
	switch {
	case instance.Spec.OneShot || instance == r.Next && r.isNextNewRevision():
		return launchUpdate
	case instance.IsRecovery():
		return launchRecovery
	}
	return launchRedeploy
}

// isNextNewRevision reports whether Next exists, and is neither a restart of Current nor the target of a requested rollback.
func (r *Record) isNextNewRevision() bool {
	return r.Next != nil && r.Pin == nil && (r.Current == nil || !r.Next.isEquivalent(&r.Current.Revision))
}

// dependencySearch is a depth-first search of the dependencies of one launch.
type dependencySearch struct {
	peers Peers
	kind  launchKind
	// change is non-zero if the one-shots among the direct dependencies must have run for it.
	change RevisionChange
	// path has the launching pod and the pods whose dependencies are being checked.
	path []pod.Name
	// results has the wait for the dependencies of each pod that has been visited.
	results map[pod.Name]dependencyWait
	// hasCycle is set once a dependency has led back to the launching pod.
	hasCycle bool
}

func (s *dependencySearch) checkDependencies(dependencies []pod.Dependency) dependencyWait {
	var wait dependencyWait
	for _, dependency := range dependencies {
		if result := s.checkDependency(dependency); !dependency.Optional || !result.level.isStalled() {
			wait = wait.mergeWith(result)
		}
	}
	// Admission rejects a cycle among the latest manifests, but deployed revisions of different manifests can form one.
	if len(s.path) == 1 && s.hasCycle && s.kind != launchUpdate && wait.level != waitOutdated {
		return dependencyWait{}
	}
	return wait
}

// checkDependency returns the wait for dependency and for its own dependencies.
func (s *dependencySearch) checkDependency(dependency pod.Dependency) dependencyWait {
	name := dependency.Pod
	if index := slices.Index(s.path, name); index >= 0 {
		s.hasCycle = s.hasCycle || index == 0
		return dependencyWait{}
	}
	peer := s.peers.GetPeer(name)
	switch {
	case peer.IsOutdated:
		return dependencyWait{level: waitOutdated, pod: name, problem: "is being reconciled"}
	case !peer.IsDeclared:
		return dependencyWait{level: waitStalled, pod: name, problem: "is not declared"}
	}
	wait := dependencyWait{pod: name}
	wait.level, wait.problem = s.checkPeer(&peer, dependency.Condition)
	if len(s.path) == 1 && peer.IsOneShot && !peer.OneShotCause.coversChange(s.change) && (wait.level == waitNone || peer.CanRerun) {
		wait.level = waitProgressing
		wait.problem = "must run again first"
	}
	if peer.BlockedBy == s.path[0] {
		wait.blockedPod = name
	}
	indirectWait := s.checkIndirectDependencies(name, &peer)
	if wait.level == waitFailed {
		return wait.mergeWith(indirectWait)
	}
	return indirectWait.mergeWith(wait) // at the same level, the pod that is nearest to the cause is reported
}

func (s *dependencySearch) checkIndirectDependencies(name pod.Name, peer *Peer) dependencyWait {
	if result, isVisited := s.results[name]; isVisited {
		return result
	}
	dependencies := peer.DeployedDependencies
	if s.kind == launchUpdate {
		dependencies = peer.TargetDependencies
	}
	s.path = append(s.path, name)
	s.results[name] = s.checkDependencies(dependencies)
	s.path = s.path[:len(s.path)-1]
	return s.results[name]
}

// checkPeer returns the level and the problem of the wait for peer itself.
func (s *dependencySearch) checkPeer(peer *Peer, condition pod.DependencyCondition) (waitLevel, string) {
	unmetCondition := peer.describeUnmetCondition(condition)
	isUpdate := s.kind == launchUpdate
	isAvailable := !isUpdate && (unmetCondition == "" || peer.IsIdleJob || peer.IsOneShot && s.kind == launchRecovery)
	switch {
	case peer.Update == PeerUpdating && s.kind != launchRecovery && unmetCondition == "":
		return waitProgressing, "is being updated"
	case isAvailable:
		return waitNone, ""
	case peer.Update == PeerFailed && (isUpdate || peer.HasRunFailed):
		return waitFailed, peer.Problem
	case peer.Update == PeerStalled:
		return waitStalled, peer.Problem
	case unmetCondition != "":
		return waitProgressing, unmetCondition
	}
	return waitNone, ""
}

// waitForDependencies reports whether Next must wait for a dependency.
func (p *planner) waitForDependencies() bool {
	record, next := p.record, p.record.Next
	wait := record.findDependencyWait(next, p.observed)
	switch {
	case wait.level == waitProgressing && wait.blockedPod != "":
		p.releaseResourcesFor(wait.blockedPod)
	case wait.level != waitFailed || next.Spec.OneShot:
	case !record.isNextNewRevision():
		p.discardNext(Failure{Reason: pod.ReasonDependencyFailed, Message: wait.formatMessage()}, false)
	case next.Trigger == TriggerRestart:
		p.completeRestart(wait.formatMessage())
		next.Trigger = TriggerUpdate
	}
	return wait.level != waitNone
}
