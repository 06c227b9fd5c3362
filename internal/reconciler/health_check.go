package reconciler

import (
	"slices"

	"berth/internal/pod"
)

// resolveHealthCheck returns the health check of probed, which may be nil, with the secrets in its arguments substituted.
func (w *worker) resolveHealthCheck(probed probedTask) *pod.Probe {
	containers := probed.instance.Spec.Containers
	index := slices.IndexFunc(containers, func(container pod.Container) bool { return container.Name == probed.task.Container })
	if index < 0 || probed.healthCheck == nil {
		return probed.healthCheck
	}
	check := *probed.healthCheck
	check.Action.Exec = containers[index].SubstituteSecrets(check.Action.Exec, func(ref pod.SecretRef) map[string]string {
		return w.deps.Secrets.GetRunSecrets(probed.run.RunID).Lookup(ref)
	})
	return &check
}
