package lifecycle

import (
	"slices"

	"berth/internal/pod"
)

// findRemovalWait returns a dependent that must stop before this pod, whose key is deleted, does. It returns "" if there is none.
// A dependent that stays declared and keeps the dependency delays nothing.
func (r *Record) findRemovalWait(observed Observation) pod.Name {
	if r.Deletion.Phase != DeletionGracePeriod || observed.Peers == nil {
		return ""
	}
	for _, dependent := range observed.Peers.ListDependents() {
		if !slices.Contains(dependent.RunDependencies, r.Name) {
			continue
		}
		isDropping := dependent.Update == PeerUpdating && !hasDependency(dependent.TargetDependencies, r.Name)
		switch {
		case dependent.IsOutdated,
			dependent.IsDeparting && !r.dependsOnPod(dependent.Name, observed.Peers),
			isDropping && !r.isBlockingUpdateOf(dependent.Name, observed.Peers):
			return dependent.Name
		}
	}
	return ""
}

// dependsOnPod reports whether the runs of this pod depend on the pod name, directly or indirectly. Deployed revisions of
// different manifests can form such a cycle.
func (r *Record) dependsOnPod(name pod.Name, peers Peers) bool {
	listNames := func(peer *Peer) []pod.Name { return peer.RunDependencies }
	return containsPeer(peers, r.ListRunDependencies(), listNames, func(peer *Peer) bool { return peer.Name == name })
}

// isBlockingUpdateOf reports whether the pod name, or a pod on which its update depends, waits for a port or data of this pod.
func (r *Record) isBlockingUpdateOf(name pod.Name, peers Peers) bool {
	listNames := func(peer *Peer) (names []pod.Name) {
		for _, dependency := range peer.TargetDependencies {
			names = append(names, dependency.Pod)
		}
		return names
	}
	return containsPeer(peers, []pod.Name{name}, listNames, func(peer *Peer) bool { return peer.BlockedBy == r.Name })
}

// containsPeer reports whether predicate holds for one of roots, or for a pod that listSuccessors reaches from them.
func containsPeer(peers Peers, roots []pod.Name, listSuccessors func(*Peer) []pod.Name, predicate func(*Peer) bool) bool {
	isVisited := map[pod.Name]bool{}
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		if isVisited[queue[0]] {
			continue
		}
		isVisited[queue[0]] = true
		peer := peers.GetPeer(queue[0])
		if predicate(&peer) {
			return true
		}
		queue = append(queue, listSuccessors(&peer)...)
	}
	return false
}
