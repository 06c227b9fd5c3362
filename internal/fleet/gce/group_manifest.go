package gce

import (
	"fmt"
	"slices"
	"strings"

	"berth/internal/fleet"
	"berth/internal/pod"
)

// describeNewMembers returns a warning that states what the VMs that the group creates later will run, because a retry or a
// rollback changes only the present members. A retry of the group's own manifest has no warning.
func (g *groupBackend) describeNewMembers(config *groupConfig, plan fleet.Plan) []string {
	name := plan.Target.Pod()
	declaredName := name
	for _, step := range plan.Steps {
		if status, _ := step.Node.Report.FindPod(name); status.Application != "" {
			declaredName = status.Application
		}
	}
	manifests := config.listManifests(declaredName)
	differsFromGroup := func(step fleet.Step) bool {
		declared, _ := fleet.FindDeclaredTarget(step.Node, name)
		return step.Action != fleet.ActionNone && !slices.Equal(manifests, []fleet.Value{declared.Value()})
	}
	advice := "the manifest that you retry"
	switch {
	case plan.Target.Kind() == fleet.KindRollback && plan.Target.IsApplication():
		advice = "the earlier manifest"
	case plan.Target.Kind() == fleet.KindRollback:
		advice = fmt.Sprintf("the earlier manifest, which `berth history %s --show N` prints on a member", name)
	case !slices.ContainsFunc(plan.Steps, differsFromGroup):
		return nil
	}
	var descriptions []string
	for _, manifest := range manifests {
		description := "revision " + pod.ComputeHash(manifest.Text).Short()
		if !manifest.IsSet {
			description = "only the project's manifest, if any,"
		}
		descriptions = append(descriptions, description)
	}
	return []string{fmt.Sprintf("this changes only the present members: a new or recreated VM of group %s runs %s of %s. "+
		"To change that, run `berth rollout FILE --group %[1]s %[4]s` with %[5]s",
		g.name, strings.Join(descriptions, " or "), plan.Target.DescribeSubject(), g.formatLocationFlag(), advice)}
}

// listManifests returns the manifest of the pod name that a new VM gets from each of the group's templates, without duplicates.
func (c *groupConfig) listManifests(name pod.Name) []fleet.Value {
	var manifests []fleet.Value
	for _, url := range listTemplateURLs(c.manager) {
		newMember := fleet.Node{Keys: c.buildNewMemberMetadata(url)}
		if declared, _ := fleet.FindDeclaredTarget(&newMember, name); !slices.Contains(manifests, declared.Value()) {
			manifests = append(manifests, declared.Value())
		}
	}
	return manifests
}
