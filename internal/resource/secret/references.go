package secret

import "berth/internal/pod"

// HasReferences reports whether spec references any secret.
func HasReferences(spec *pod.Spec) bool { return len(listUsages(spec)) > 0 }
