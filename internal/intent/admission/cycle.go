package admission

import (
	"slices"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// rejectApplicationCycles rejects each application that has a member in a cycle of dependencies across keys.
func (c *Controller) rejectApplicationCycles(built *catalog) {
	rejections := map[*application]error{}
	for _, app := range built.applications {
		var names []pod.Name
		for _, member := range app.admitted.members {
			names = append(names, member.Name)
		}
		if app.rejection == nil {
			rejections[app] = c.checkCycle(built, names)
		}
	}
	for app, err := range rejections {
		app.rejection = err
	}
}

// checkCycle returns an error if one of names is in a cycle of the declared dependencies.
func (c *Controller) checkCycle(current *catalog, names []pod.Name) error {
	_, cycle := pod.SortByDependencies(names, func(name pod.Name) []pod.Dependency { return c.listDependencies(current, name) })
	if cycle == nil || !slices.ContainsFunc(cycle.Pods, func(name pod.Name) bool { return slices.Contains(names, name) }) {
		return nil
	}
	return pod.WithReason(cycle, pod.ReasonInvalidManifest)
}

// listDependencies returns the dependencies in the latest manifest of the pod name, if that is valid by itself.
func (c *Controller) listDependencies(current *catalog, name pod.Name) []pod.Dependency {
	if app := current.findOwner(name); app != nil {
		if member := app.admitted.findMember(name); member != nil {
			return member.Spec.Policy.DependsOn
		}
		return nil
	}
	declared := c.deps.Intents.Peek(name, "")
	if declared.Presence != lifecycle.PresencePresent {
		return nil
	}
	result, isCached := c.getCachedResult(name, declared)
	if !isCached {
		result.Spec, _ = c.AdmitManifest(name, declared.Declaration) // The pod's own admission reports the error.
	}
	if result.Spec == nil {
		return nil
	}
	return result.Spec.Policy.DependsOn
}
