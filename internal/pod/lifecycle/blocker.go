package lifecycle

import (
	"fmt"

	"berth/internal/pod"
)

// Blocker is another pod whose run holds a port or writes to data that a new run needs, and which is going to release it.
type Blocker struct {
	Pod pod.Name
	// Resource describes the port or the volume.
	Resource string
	// IsDeparting is false while it is not yet known whether the pod releases the resource.
	IsDeparting bool
	// IsStalled is set if the update that would release the resource is failing.
	IsStalled bool
	// IsDeadlocked is set if that update waits in turn for this pod, directly or through others, as when pods swap ports.
	IsDeadlocked bool
}

// findBlocker returns what the run of instance must wait for before it is provisioned.
func (o Observation) findBlocker(instance *Instance) (Blocker, bool) {
	if o.FindBlocker == nil || o.Runs[instance.RunNumber].Phase != pod.RunProvisioning {
		return Blocker{}, false
	}
	return o.FindBlocker(&instance.Spec)
}

func (b Blocker) formatMessage() string {
	message := fmt.Sprintf("waiting for pod %s to release %s", b.Pod, b.Resource)
	switch {
	case b.IsDeadlocked:
		return message + "; that pod waits for this one, and `berth restart` stops this one first"
	case b.IsStalled:
		return message + "; the update of that pod is failing"
	}
	return message
}

// waitForBlocker reports whether Next must wait for another pod to release a port or data.
func (p *planner) waitForBlocker() bool {
	blocker, isBlocked := p.observed.findBlocker(p.record.Next)
	if blocker.IsDeadlocked {
		p.releaseResourcesFor(blocker.Pod)
	}
	return isBlocked
}

// releaseResourcesFor ends a deadlock with blockedPod by stopping Current. It does so only once per Next, so that an update that
// keeps failing does not stop the pod again and again.
func (p *planner) releaseResourcesFor(blockedPod pod.Name) {
	if p.record.Next.Phase == PhasePending {
		p.suspendCurrent(fmt.Sprintf("stopped before its update, because pod %s waits for a port or a volume of this pod", blockedPod))
		p.ensureRunNumber(p.record.Next)
	}
}

// GetTargetSpec returns the spec that the pod is going to run, or nil if it is going to stop.
func (r *Record) GetTargetSpec(desired Intent) *pod.Spec {
	switch {
	case r.StopRequested || r.Deletion.Phase != DeletionNone:
		return nil
	case desired.Spec != nil && !r.isPrepared() && r.Pin == nil && !r.isRolledBack():
		return desired.Spec
	case r.Next != nil:
		return &r.Next.Spec
	case r.Current != nil:
		return &r.Current.Spec
	}
	return nil
}
