package cmdutil

import (
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// DescribeStrategy is lifecycle.DescribeStrategy for a revision that no agent has prepared. A Compose service's own healthcheck
// always acts as a readiness probe.
func DescribeStrategy(revision lifecycle.Revision) pod.UpdateStrategy {
	revision.HealthChecks = map[string]pod.Probe{}
	for _, container := range revision.Spec.Containers {
		if check := container.HealthCheck; check != nil && len(check.Test) > 0 && check.Test[0] != "NONE" {
			revision.HealthChecks[container.Name] = pod.Probe{}
		}
	}
	return lifecycle.DescribeStrategy(&revision, true)
}
