package launcher

import "berth/internal/pod"

// validatePlatformSupport accepts every spec, because Linux supports all fields.
func validatePlatformSupport(*pod.Spec) error { return nil }
