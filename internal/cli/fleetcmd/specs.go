package fleetcmd

import (
	"slices"
	"strings"
	"time"

	"berth/internal/cli/cmdutil"
	"berth/internal/fleet"
	"berth/internal/pod"
)

const (
	// pullAllowance is the part of a node's default timeout that does not depend on the manifest.
	pullAllowance = 5 * time.Minute
	// minNodeTimeout applies if the pod's manifest is unknown, as it is for a pod from project metadata.
	minNodeTimeout = pullAllowance + pod.DefaultReadyDeadline + 2*pod.DefaultMinReady
)

// computeNodeTimeout returns the default of --timeout. It allows for a pull, the ready deadline, a min-ready period before and
// after the previous run stops, and that stop, each with the largest value in specs. All but the pull are repeated for
// each pod in the longest chain of dependencies.
func computeNodeTimeout(specs []pod.Spec) time.Duration {
	var readyDeadline, minReady, stopGracePeriod time.Duration
	depths := map[pod.Name]int{}
	maxDepth := 1
	for i := range specs {
		name := pod.FormatMemberName(specs[i].Membership.Application, specs[i].Membership.Member)
		depths[name] = 1
		for _, dependency := range specs[i].Policy.DependsOn {
			depths[name] = max(depths[name], depths[dependency.Pod]+1)
		}
		maxDepth = max(maxDepth, depths[name])
		readyDeadline = max(readyDeadline, specs[i].Policy.ReadyDeadline)
		minReady = max(minReady, specs[i].Policy.GetMinReady())
		stopGracePeriod = max(stopGracePeriod, specs[i].StopGracePeriod)
	}
	return max(minNodeTimeout, pullAllowance+time.Duration(maxDepth)*(readyDeadline+2*minReady+stopGracePeriod))
}

// listDeclaredTargets returns the manifests that nodes have for the pod or application name, or for all pods if name is empty,
// without duplicates.
func listDeclaredTargets(nodes []*fleet.Node, name pod.Name) []fleet.Target {
	var targets []fleet.Target
	isListed := map[pod.Hash]bool{}
	for _, node := range nodes {
		names := []pod.Name{name}
		if name == "" {
			names = node.ListPods()
		}
		for _, declaredName := range names {
			if target, isDeclared := fleet.FindDeclaredTarget(node, declaredName); isDeclared && !isListed[target.Hash()] {
				isListed[target.Hash()] = true
				targets = append(targets, target)
			}
		}
	}
	return targets
}

// listPlanSpecs returns the specs of the manifest that plan deploys, if any, and of those that its nodes have.
func listPlanSpecs(plan fleet.Plan) []pod.Spec {
	var nodes []*fleet.Node
	for _, step := range plan.Steps {
		nodes = append(nodes, step.Node)
	}
	targets := listDeclaredTargets(nodes, plan.Target.Pod())
	if plan.Target.Kind() == fleet.KindDeploy {
		targets = append(targets, plan.Target)
	}
	return parseSpecs(targets)
}

// parseSpecs returns the specs of the deploy targets. It omits an invalid manifest, which its node reports.
func parseSpecs(targets []fleet.Target) []pod.Spec {
	var specs []pod.Spec
	for _, target := range targets {
		if parsed, err := cmdutil.ParseManifest(target.Key(), target.Key(), target.Value().Text); err == nil {
			specs = append(specs, parsed.ListSpecs()...)
		}
	}
	return specs
}

// listImages returns the sorted image references of the containers in specs that match, without duplicates.
func listImages(specs []pod.Spec, matches func(*pod.Spec, *pod.Container) bool) []string {
	var images []string
	for i := range specs {
		for j := range specs[i].Containers {
			if container := &specs[i].Containers[j]; container.Image != "" && matches(&specs[i], container) {
				images = append(images, container.Image)
			}
		}
	}
	slices.Sort(images)
	return slices.Compact(images)
}

func hasDigest(image string) bool { return strings.Contains(image, "@") }
