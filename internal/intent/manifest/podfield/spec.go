// Package podfield parses the parts of a pod.Spec that several manifest formats have in common. Like the accessors of
// yamlnode, its functions record errors at the value that they are given instead of returning them.
package podfield

import (
	"time"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// MaxContainers is the maximum number of containers or launchables in a pod.
const MaxContainers = 64

// DefaultStopGracePeriod is the Kubernetes default, which also applies to konlet declarations.
const DefaultStopGracePeriod = 30 * time.Second

// NewSpec returns a spec with the defaults that all formats share.
func NewSpec(stopGracePeriod time.Duration) pod.Spec {
	return pod.Spec{
		RestartPolicy:   pod.RestartAlways,
		StopGracePeriod: stopGracePeriod,
		Policy:          pod.Policy{ReadyDeadline: pod.DefaultReadyDeadline, DeletionGracePeriod: pod.DefaultDeletionGracePeriod},
	}
}

// ParseRestartPolicy returns "" for a missing or empty value.
func ParseRestartPolicy(value yamlnode.Value) pod.RestartPolicy {
	return pod.RestartPolicy(value.Enum(string(pod.RestartAlways), string(pod.RestartOnFailure), string(pod.RestartNever)))
}

// ListContainers returns the items of list, which must have 1 to MaxContainers of them.
func ListContainers(list yamlnode.Value) []yamlnode.Value {
	items := list.Items()
	if len(items) == 0 {
		list.Errorf("needs at least one container")
	}
	return LimitContainers(list, items)
}

// LimitContainers returns containers. If there are more than MaxContainers, it records an error at field and returns nil.
func LimitContainers[T any](field yamlnode.Value, containers []T) []T {
	if len(containers) > MaxContainers {
		field.Errorf("has more than the limit of %d containers", MaxContainers)
		return nil
	}
	return containers
}
