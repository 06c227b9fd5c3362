package reconciler

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// peerState is the part of a worker that its dependents and dependencies access. Reconciler.mu guards it.
type peerState struct {
	// peer is immutable, and has the same age as claimsState.claims.
	peer lifecycle.Peer
	// watchesDependents is set if a reconcile has read the pod's dependents since they last queued it.
	watchesDependents bool
}

// peerView implements lifecycle.Peers for one reconcile. Each read subscribes the pod to the next change of what it has read,
// so a pod that reads nothing is never queued.
type peerView struct {
	worker *worker
	// sourceTimeoutElapsed is that of the observation.
	sourceTimeoutElapsed bool
	peers                map[pod.Name]lifecycle.Peer
	// dependents is nil until it is read.
	dependents []lifecycle.Peer
}

// GetPeer implements lifecycle.Peers.
func (v *peerView) GetPeer(name pod.Name) lifecycle.Peer {
	peer, isCached := v.peers[name]
	if isCached {
		return peer
	}
	peer, hasWorker := v.worker.watchPeer(name)
	if !hasWorker {
		// A pod that is declared has been queued, and gets its worker soon.
		presence := v.worker.deps.Intents.ResolveIntent(&lifecycle.Record{Name: name}).Presence
		peer.IsOutdated = presence == lifecycle.PresencePresent || presence == lifecycle.PresenceUnknown && !v.sourceTimeoutElapsed
	}
	if v.peers == nil {
		v.peers = map[pod.Name]lifecycle.Peer{}
	}
	v.peers[name] = peer
	return peer
}

// ListDependents implements lifecycle.Peers.
func (v *peerView) ListDependents() []lifecycle.Peer {
	if v.dependents == nil {
		v.dependents = v.worker.watchDependents()
	}
	return v.dependents
}

func (w *worker) watchPeer(name pod.Name) (peer lifecycle.Peer, hasWorker bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.peerWatchers[name] == nil {
		w.peerWatchers[name] = map[pod.Name]bool{}
	}
	w.peerWatchers[name][w.name] = true
	if other := w.workers[name]; other != nil {
		return w.readPeerLocked(other), true
	}
	return lifecycle.Peer{Name: name}, false
}

// watchDependents never returns nil.
func (w *worker) watchDependents() []lifecycle.Peer {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchesDependents = true
	dependents := []lifecycle.Peer{}
	for _, other := range w.workers {
		if slices.Contains(listDependencyNames(&other.peer), w.name) {
			dependents = append(dependents, w.readPeerLocked(other))
		}
	}
	slices.SortFunc(dependents, func(a, b lifecycle.Peer) int { return cmp.Compare(a.Name, b.Name) })
	return dependents
}

func (w *worker) readPeerLocked(other *worker) lifecycle.Peer {
	peer := other.peer
	peer.Name = other.name
	peer.IsOutdated = other != w && w.requestRefreshLocked(other)
	return peer
}

// listDependencyNames returns the pods of which peer is a dependent. It may contain duplicates.
func listDependencyNames(peer *lifecycle.Peer) []pod.Name {
	names := slices.Clone(peer.RunDependencies)
	for _, dependency := range peer.TargetDependencies {
		names = append(names, dependency.Pod)
	}
	return names
}

// setPeerLocked publishes peer. If it has changed, or another pod has requested a refresh, it queues the pods that have read
// the previous value.
func (w *worker) setPeerLocked(peer lifecycle.Peer) {
	previous := w.peer
	w.peer = peer
	if !slices.Equal(previous.RunDependencies, peer.RunDependencies) {
		w.isStopOrderOutdated = true
	}
	names := append(listDependencyNames(&previous), listDependencyNames(&peer)...)
	if len(names) == 0 && w.peerWatchers[w.name] == nil || !w.refreshRequested && reflect.DeepEqual(previous, peer) {
		return
	}
	for watcher := range w.peerWatchers[w.name] {
		w.deps.Queue.Add(watcher)
	}
	delete(w.peerWatchers, w.name)
	for _, name := range names {
		if dependency := w.workers[name]; dependency != nil && dependency.watchesDependents {
			dependency.watchesDependents = false
			dependency.requeuePod()
		}
	}
}

// removePeerLocked ends the subscriptions of a worker that is being removed, and queues its watchers.
func (w *worker) removePeerLocked() {
	w.setPeerLocked(lifecycle.Peer{Name: w.name, IsOutdated: true}) // it differs from every published value
	maps.DeleteFunc(w.peerWatchers, func(_ pod.Name, watchers map[pod.Name]bool) bool {
		delete(watchers, w.name)
		return len(watchers) == 0
	})
}

// getStopOrderLocked returns the dependencies of the runs of each pod that has any.
func (r *Reconciler) getStopOrderLocked() pod.StopOrder {
	order := pod.StopOrder{}
	for name, w := range r.workers {
		if len(w.peer.RunDependencies) > 0 {
			order[name] = w.peer.RunDependencies
		}
	}
	return order
}

// syncStopOrder passes a changed stop order to the supervisor. After an error, the next reconcile of any pod repeats it.
func (r *Reconciler) syncStopOrder() {
	r.stopOrderMu.Lock()
	defer r.stopOrderMu.Unlock()
	r.mu.Lock()
	if !r.isStopOrderOutdated {
		r.mu.Unlock()
		return
	}
	r.isStopOrderOutdated = false
	order := r.getStopOrderLocked()
	r.mu.Unlock()
	if err := r.deps.Supervisor.SetStopOrder(order); err != nil {
		r.deps.Log.Warn("cannot store the order in which pods stop at a shutdown", "error", err)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.isStopOrderOutdated = true
	}
}
