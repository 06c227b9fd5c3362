package network

import "berth/internal/pod"

// Declaration has the specs whose names must resolve to one pod.
type Declaration struct {
	// Runs has the spec of each run that the pod's record references, by run number.
	Runs map[int]*pod.Spec
	// Others are the specs that have no run yet, or none any more.
	Others []*pod.Spec
}
