package kube

import (
	"maps"
	"slices"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// ParseApplication converts each workload among documents to a spec whose Membership.Member is the workload's name.
// findOwner returns the name of the workload whose document contains a line, or "". After an error the results are unused.
func ParseApplication(
	parser *yamlnode.Parser, application pod.Name, documents []yamlnode.Value,
) (specs []pod.Spec, findOwner func(line int, path string) string) {
	resources := newResourceSet(parser, documents)
	var builders []*specBuilder
	var deployed []yamlnode.Value
	workloadLines := map[string]int{}
	for _, workload := range resources.workloads {
		nameField := workload.Peek("metadata").Peek("name")
		name := podfield.ParseName(nameField)
		if line, isDuplicate := workloadLines[name]; isDuplicate {
			nameField.Errorf("the workload on line %d is also named %s; each needs its own name, which names its pod",
				line, yamlnode.Quote(name))
		}
		workloadLines[name] = workload.Line()
		if checkDeployed(workload) {
			builder := resources.buildSpec(workload)
			builder.spec.Membership.Member = name
			builders = append(builders, builder)
			deployed = append(deployed, workload)
		}
	}
	resources.applyServices(builders, false)
	for _, builder := range builders {
		builder.resolveDependencies(application, slices.Sorted(maps.Keys(workloadLines)))
		specs = append(specs, builder.spec)
	}
	resources.validateStorageDocuments()
	return specs, func(line int, _ string) string {
		for i, workload := range deployed {
			if workload.Line() <= line && line <= workload.LastLine() {
				return specs[i].Membership.Member
			}
		}
		return ""
	}
}

// helmDeployHooks are the events of a Helm hook that belong to a deployment.
var helmDeployHooks = []string{"pre-install", "post-install", "pre-upgrade", "post-upgrade"}

// checkDeployed reports whether a workload of an application has a pod, and records a warning if it has none.
func checkDeployed(workload yamlnode.Value) bool {
	if replicas := workload.Peek("spec").Peek("replicas"); replicas.PeekText() == "0" {
		replicas.Warnf("is 0, so the workload has no pod")
		return false
	}
	hook := workload.Peek("metadata").Peek("annotations").Peek("helm.sh/hook")
	if hook.PeekText() == "" {
		return true
	}
	for event := range strings.SplitSeq(hook.PeekText(), ",") {
		if slices.Contains(helmDeployHooks, strings.TrimSpace(event)) {
			hook.Warnf("the hook runs like any other workload, and a Job also at each boot; order it with berth/depends-on")
			return true
		}
	}
	hook.Warnf("the document is ignored: Helm does not run this hook at an installation or an upgrade")
	return false
}

// resolveDependencies replaces each name in berth/depends-on that is among workloadNames with the name of that workload's pod.
// Any other name is that of a pod outside of the application.
func (b *specBuilder) resolveDependencies(application pod.Name, workloadNames []string) {
	for i := range b.spec.Policy.DependsOn {
		dependency := &b.spec.Policy.DependsOn[i]
		name := string(dependency.Pod)
		if slices.Contains(workloadNames, name) {
			dependency.Pod = pod.FormatMemberName(application, name)
		} else if suggestion := yamlnode.FormatSuggestion(name, workloadNames); suggestion != "" {
			b.annotations.GetDependsOnField().Warnf("no workload is named %s, so it means a pod of another key%s",
				yamlnode.Quote(name), suggestion)
		}
	}
}

// applicationLabels are the recommended labels that name an application, in descending precedence. Helm sets the first
// to the name of the release.
var applicationLabels = []string{"app.kubernetes.io/instance", "app.kubernetes.io/part-of"}

// FindApplicationName returns the value of the first of applicationLabels that all workloads among documents share, or "".
// It returns false unless there are several workloads.
func FindApplicationName(documents []yamlnode.Value) (string, bool) {
	workloads := slices.DeleteFunc(listResources(documents), func(resource yamlnode.Value) bool {
		return !isWorkloadKind(resource.Peek("kind").PeekText())
	})
	if len(workloads) < 2 {
		return "", false
	}
	for _, label := range applicationLabels {
		var values []string
		for _, workload := range workloads {
			values = append(values, workload.Peek("metadata").Peek("labels").Peek(label).PeekText())
		}
		if len(slices.Compact(values)) == 1 && values[0] != "" {
			return values[0], true
		}
	}
	return "", true
}
