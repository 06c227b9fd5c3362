package autoupdate

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"berth/internal/pod"
	"berth/internal/reconciler"
)

// target is the tags that one pod follows. It must not be modified.
type target struct {
	interval    time.Duration
	pullSecrets []pod.SecretRef
	// references maps the name of each container whose tag is followed to its image reference.
	references map[string]string
	// knownDigests lists the digests, by container name, that need no refresh: they are deployed or have failed.
	knownDigests []map[string]string
}

// targetSource provides the targets of all pods.
type targetSource interface {
	// ListTargets has an entry for every pod. It is nil if the pod follows no tag at present, as during an update.
	ListTargets() map[pod.Name]*target
	// Changed returns a channel that is closed at the next change.
	Changed() <-chan struct{}
}

// snapshotTargets is the targetSource that reads the pods' records.
type snapshotTargets struct{ *reconciler.Snapshots }

// ListTargets implements targetSource.
func (s snapshotTargets) ListTargets() map[pod.Name]*target {
	targets := map[pod.Name]*target{}
	for _, snapshot := range s.List() {
		targets[snapshot.Status.Name] = nil
		if revision, knownDigests := snapshot.Record.GetAutoUpdateTarget(); revision != nil {
			targets[snapshot.Status.Name] = newTarget(&revision.Spec, knownDigests)
		}
	}
	return targets
}

// newTarget returns nil if spec follows no tag.
func newTarget(spec *pod.Spec, knownDigests []map[string]string) *target {
	references := map[string]string{}
	for i := range spec.Containers {
		if container := &spec.Containers[i]; spec.FollowsTag(container) {
			references[container.Name] = container.Image
		}
	}
	if len(references) == 0 {
		return nil
	}
	return &target{interval: spec.Policy.AutoUpdateInterval, pullSecrets: spec.PullSecrets, references: references, knownDigests: knownDigests}
}

// isKnown reports whether one of knownDigests agrees with digests, which maps some of the references to their digests.
func (t *target) isKnown(digests map[string]string) bool {
	return slices.ContainsFunc(t.knownDigests, func(known map[string]string) bool {
		for container, reference := range t.references {
			if digest, isResolved := digests[reference]; isResolved && digest != known[container] {
				return false
			}
		}
		return true
	})
}

// subscriptionKey identifies the checks that pods can share.
type subscriptionKey struct {
	reference string
	interval  time.Duration
	// pullSecretNames keeps one pod's credentials from being used for another pod.
	pullSecretNames string
}

// subscription is one tag to check.
type subscription struct {
	subscriptionKey
	pullSecrets []pod.SecretRef
}

// listSubscriptions returns one subscription per distinct reference. t may be nil.
func (t *target) listSubscriptions() map[subscriptionKey]subscription {
	if t == nil {
		return nil
	}
	subscriptions := map[subscriptionKey]subscription{}
	for _, reference := range t.references {
		key := subscriptionKey{reference: reference, interval: t.interval, pullSecretNames: fmt.Sprint(t.pullSecrets)}
		subscriptions[key] = subscription{subscriptionKey: key, pullSecrets: t.pullSecrets}
	}
	return subscriptions
}

func collectSubscriptions(targets map[pod.Name]*target) map[subscriptionKey]subscription {
	subscriptions := map[subscriptionKey]subscription{}
	for _, followed := range targets {
		maps.Copy(subscriptions, followed.listSubscriptions())
	}
	return subscriptions
}
