package network

import (
	"slices"

	"berth/internal/pod"
)

// FindPortConflict returns a host port of spec that a run of other reserves too, in the form that messages use.
func FindPortConflict(spec, other *pod.Spec) (port string, found bool) {
	requested, _ := newRunRecord(spec) // Attach reports an invalid port.
	if len(requested.Ports) == 0 {
		return "", false
	}
	reserved, _ := newRunRecord(other)
	for _, binding := range requested.Ports {
		if slices.ContainsFunc(reserved.Ports, binding.conflictsWith) {
			return binding.String(), true
		}
	}
	return "", false
}
