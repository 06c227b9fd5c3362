package reconciler

import (
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// GetDeclaredSpec returns the spec of the pod's manifest, or nil if there is none or admission has rejected it.
func (r *Reconciler) GetDeclaredSpec(name pod.Name) *pod.Spec {
	return r.deps.Intents.ResolveIntent(&lifecycle.Record{Name: name}).Spec
}
