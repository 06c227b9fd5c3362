package fleetcmd

import (
	"fmt"
	"strings"

	"berth/internal/fleet"
	"berth/internal/pod"
)

// listPlanWarnings states where the effect of plan may differ from what its command suggests. specs is the result of listPlanSpecs.
func listPlanWarnings(plan fleet.Plan, specs []pod.Spec) []string {
	switch plan.Target.Kind() {
	case fleet.KindRestart:
		return listRestartWarnings(specs)
	case fleet.KindRollback:
		return listRollbackWarnings(plan)
	default:
		return nil
	}
}

func listRestartWarnings(specs []pod.Spec) []string {
	pinnedImages := listImages(specs, func(_ *pod.Spec, container *pod.Container) bool { return hasDigest(container.Image) })
	if len(pinnedImages) == 0 {
		return nil
	}
	return []string{"a restart cannot change an image that is pinned to a digest: " + strings.Join(pinnedImages, ", ") +
		"\nTo deploy the image that a tag has now, run `berth apply FILE` or `berth rollout FILE` again with the tag in FILE"}
}

func listRollbackWarnings(plan fleet.Plan) []string {
	steps := plan.FilterSteps(fleet.ActionUpdate)
	revisions := map[pod.Hash]bool{}
	for _, step := range steps {
		if status, _ := plan.Target.FindStatus(step.Node.Report); status.RevisionHash != "" {
			revisions[status.RevisionHash] = true
		}
	}
	if len(revisions) < 2 {
		return nil
	}
	return []string{fmt.Sprintf("the nodes run %d different revisions, and each goes back from its own, even if it never got the latest; "+
		"to put one revision on all of them, run `berth rollout FILE` with its manifest", len(revisions))}
}

// describeEffect returns a line that qualifies the summary of a rollout without failures, or "" if it needs none.
func describeEffect(plan fleet.Plan, result fleet.Result) string {
	name := plan.Target.Pod()
	isUnchanged := len(plan.Steps) > 0 && len(plan.FilterSteps(fleet.ActionNone)) == len(plan.Steps)
	switch kind := plan.Target.Kind(); {
	case isUnchanged && kind == fleet.KindDeploy:
		return fmt.Sprintf("No node was changed: each already has this manifest. To resolve secrets and unpinned tags again, "+
			"run `berth rollout --restart %s`.", name)
	case isUnchanged && kind == fleet.KindRetry:
		return "No node was changed: no running node has anything to retry."
	case isUnchanged:
		return "No node was changed."
	case kind == fleet.KindRollback && result.Done > 0:
		return fmt.Sprintf("History numbers are per node, so compare the revisions above. The keys still hold the newer manifest; "+
			"the nodes stay rolled back until `berth retry %s` or a deploy.", name)
	}
	return ""
}
