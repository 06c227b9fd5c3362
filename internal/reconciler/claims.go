package reconciler

import (
	"maps"
	"reflect"
	"slices"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/resource/network"
	"berth/internal/resource/volume"
)

// podClaims is what other pods need to know about a pod's ports and data. It is immutable.
type podClaims struct {
	// runs has the runs that hold ports or data, by run number.
	runs map[int]runClaim
	// target is the spec that the pod is going to run, or nil. next is the spec of its next instance, or nil if there is none or
	// if that waits for a dependency.
	target, next *pod.Spec
	// isStalled is set while the pod's update is failing.
	isStalled bool
}

// runClaim is a run that holds its ports. It also holds its data until its processes have exited.
type runClaim struct {
	spec      *pod.Spec
	holdsData bool
}

// claimsState is the part of a worker that other workers access. Reconciler.mu guards it.
type claimsState struct {
	claims podClaims
	// claimsSequence is the value of Reconciler.sequence before the intent that claims reflects was read.
	claimsSequence uint64
	// hasConflict is set if the last reconcile needed what another pod holds. A change of any pod's claims then queues this pod.
	hasConflict bool
	// refreshRequested is set if another pod waits for a higher claimsSequence.
	refreshRequested bool
}

// claimConflict is a port or a volume that a spec needs and a pod holds.
type claimConflict struct {
	resource string
	// isDeparting is set if the pod is going to release it. Otherwise the pods share the volume, or compete for the port.
	isDeparting bool
}

// findConflict returns a conflict of spec with the runs of c, if possible one that is departing.
func (c podClaims) findConflict(spec *pod.Spec, resolvedPaths map[string]string) (conflict claimConflict, found bool) {
	considerConflict := func(kind string, held *pod.Spec, find func(spec, other *pod.Spec) (string, bool)) {
		name, conflicts := find(spec, held)
		if !conflicts || conflict.isDeparting {
			return
		}
		isRetained := false
		if c.target != nil {
			_, isRetained = find(spec, c.target)
		}
		conflict = claimConflict{resource: kind + name, isDeparting: !isRetained}
		found = true
	}
	findDataConflict := func(spec, other *pod.Spec) (string, bool) { return spec.FindDataConflict(other, resolvedPaths) }
	for _, runNumber := range slices.Sorted(maps.Keys(c.runs)) {
		run := c.runs[runNumber]
		considerConflict("port ", run.spec, network.FindPortConflict)
		if run.holdsData {
			considerConflict("the data of volume ", run.spec, findDataConflict)
		}
	}
	return conflict, found
}

// resolveHostPaths updates resolvedPaths for the host paths of spec, which may be nil.
func (r *Reconciler) resolveHostPaths(spec *pod.Spec) {
	if spec == nil {
		return
	}
	for _, declared := range spec.Volumes {
		if declared.HostPath == nil {
			continue
		}
		hostPath := declared.HostPath.Path
		target := volume.ResolveHostPath(hostPath)
		r.mu.Lock()
		if target == hostPath {
			delete(r.resolvedPaths, hostPath)
		} else {
			r.resolvedPaths[hostPath] = target
		}
		r.mu.Unlock()
	}
}

// findBlocker returns the departing pod that a new run of spec must wait for. One write to a source can change several pods, so
// it also waits for a pod in conflict that has not read its intent since this pod's changed.
func (w *worker) findBlocker(spec *pod.Spec) (blocker lifecycle.Blocker, found bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	isComplete := true
	for name, other := range w.workers {
		if other == w {
			continue
		}
		conflict, conflicts := other.claims.findConflict(spec, w.resolvedPaths)
		if !conflicts {
			continue
		}
		w.hasConflict = true
		isOutdated := w.requestRefreshLocked(other)
		isComplete = isComplete && !isOutdated
		if (isOutdated || conflict.isDeparting) && (!found || name < blocker.Pod) {
			blocker = lifecycle.Blocker{
				Pod: name, Resource: conflict.resource, IsDeparting: !isOutdated, IsStalled: !isOutdated && other.claims.isStalled,
			}
			found = true
		}
	}
	blocker.IsDeadlocked = found && isComplete && w.isDeadlockedLocked(spec)
	return blocker, found
}

// requestRefreshLocked reports whether other has not read its intent since this pod's changed, and queues it if so.
func (w *worker) requestRefreshLocked(other *worker) (isOutdated bool) {
	isOutdated = other.claimsSequence <= w.intentSequence // They are equal only if both are 0.
	if isOutdated && !other.refreshRequested {
		other.refreshRequested = true
		other.requeuePod()
	}
	return isOutdated
}

// isDeadlockedLocked reports whether every pod that spec waits for, directly or through others, also waits, and one of them
// waits for this pod.
func (w *worker) isDeadlockedLocked(spec *pod.Spec) bool {
	type waiter struct {
		worker *worker
		spec   *pod.Spec
	}
	visited := map[*worker]bool{}
	for queue := []waiter{{w, spec}}; len(queue) > 0; queue = queue[1:] {
		if queue[0].spec == nil {
			return false
		}
		isWaiting := false
		for _, other := range w.workers {
			conflict, _ := other.claims.findConflict(queue[0].spec, w.resolvedPaths)
			if other == queue[0].worker || !conflict.isDeparting {
				continue
			}
			isWaiting = true
			if !visited[other] && other != w {
				queue = append(queue, waiter{other, other.claims.next})
			}
			visited[other] = true
		}
		if !isWaiting {
			return false
		}
	}
	return visited[w]
}

// resetConflict clears hasConflict, which findBlocker sets again, and returns its previous value.
func (w *worker) resetConflict() (hadConflict bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	hadConflict = w.hasConflict
	w.hasConflict = false
	return hadConflict
}

// publishClaims stores the claims and the peer state of the stored record and its runs. sequence was taken before desired was read.
func (w *worker) publishClaims(desired lifecycle.Intent, observed lifecycle.Observation, sequence uint64) {
	snapshot, _ := w.deps.Snapshots.Get(w.name)
	peer := lifecycle.BuildPeer(&w.record, desired, observed, &snapshot.Status)
	isStalled := snapshot.Status.Update == pod.UpdateRetrying || snapshot.Status.Reason == pod.ReasonDependencyFailed
	claims := podClaims{runs: map[int]runClaim{}, target: w.record.GetTargetSpec(desired), isStalled: isStalled}
	if w.record.Next != nil && snapshot.Status.Reason != pod.ReasonWaitingForDependency {
		claims.next = &w.record.Next.Spec
	}
	for runNumber, run := range observed.Runs {
		holdsData := run.Phase == pod.RunCreated || run.Phase.IsAlive()
		if spec := w.findRunSpec(runNumber); spec != nil && (holdsData || w.deps.Network.GetAddress(w.getRunID(runNumber)).IsValid()) {
			claims.runs[runNumber] = runClaim{spec: spec, holdsData: holdsData}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.workers[w.name] != w {
		return // The reconcile has deleted the record.
	}
	if w.refreshRequested || !reflect.DeepEqual(w.claims, claims) {
		w.queueConflictingPodsLocked()
	}
	w.setPeerLocked(peer)
	w.claims = claims
	w.claimsSequence = sequence
	w.refreshRequested = false
}

// findRunSpec returns the spec of a run, or nil. For a run that an earlier agent dropped from the record, it is an estimate.
func (w *worker) findRunSpec(runNumber int) *pod.Spec {
	record := &w.record
	if instance := record.FindInstance(runNumber); instance != nil {
		return &instance.Spec
	}
	switch previous, isKnown := w.claims.runs[runNumber]; { // Only this goroutine writes w.claims.
	case isKnown:
		return previous.spec
	case record.Current == nil:
		return nil
	case !record.Current.IsSuspended() && len(record.Fallbacks) > 0:
		return &record.Fallbacks[0].Spec
	}
	return &record.Current.Spec
}

func (w *worker) queueConflictingPodsLocked() {
	for _, other := range w.workers {
		if other != w && other.hasConflict {
			other.requeuePod()
		}
	}
}
