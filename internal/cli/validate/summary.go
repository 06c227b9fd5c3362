package validate

import (
	"slices"
	"strings"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/intent/manifest"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// manifestSummary is the output of --json. Its slices and maps are never nil, so that they are not encoded as null.
type manifestSummary struct {
	Containers []containerSummary `json:"containers"`
	Warnings   []string           `json:"warnings"`
	Strategy   pod.UpdateStrategy `json:"strategy"`
}

type containerSummary struct {
	Name string            `json:"name"`
	Argv []string          `json:"argv"`
	Env  map[string]string `json:"env"`
}

// summarizeManifest lists the main containers first, then the init containers and sidecars.
func summarizeManifest(result manifest.Result) manifestSummary {
	var mainContainers, otherContainers []containerSummary
	for _, container := range result.Spec.Containers {
		if container.Role == pod.RoleMain {
			mainContainers = append(mainContainers, summarizeContainer(container))
		} else {
			otherContainers = append(otherContainers, summarizeContainer(container))
		}
	}
	return manifestSummary{
		Containers: append(mainContainers, otherContainers...),
		Warnings:   append([]string{}, result.Warnings...),
		Strategy:   describeStrategy(result.Spec),
	}
}

func describeStrategy(spec pod.Spec) pod.UpdateStrategy {
	return cmdutil.DescribeStrategy(lifecycle.Revision{Spec: spec})
}

// formatStrategy returns the indented lines that follow "FILE is valid".
func formatStrategy(spec pod.Spec) string {
	return "  " + strings.Join(listStrategyLines(spec), "\n  ") + "\n"
}

func listStrategyLines(spec pod.Spec) []string {
	lines := output.FormatStrategy(describeStrategy(spec))
	if !spec.Job && slices.ContainsFunc(spec.Containers, func(container pod.Container) bool { return container.Image != "" }) {
		lines = append(lines, output.StrategyCaveat)
	}
	return lines
}

// summarizeContainer expands the command line and environment of container. It omits the variables that come from a
// secret or a field reference, which only the VM can resolve, and leaves $(NAME) references to them unexpanded.
func summarizeContainer(container pod.Container) containerSummary {
	unresolved := map[string]bool{}
	container.Env = slices.Clone(container.Env)
	for i, variable := range container.Env {
		if variable.Secret != nil && variable.Secret.Key == "" {
			continue // An envFrom entry defines no name that is known offline.
		}
		unresolved[variable.Name] = variable.Secret != nil || variable.FieldRef != ""
		if unresolved[variable.Name] {
			container.Env[i] = pod.EnvVar{Name: variable.Name, Value: "$(" + variable.Name + ")", NoExpand: true}
		}
	}
	resolved := container.Resolve(nil, nil)
	summary := containerSummary{
		Name: container.Name,
		Argv: append(append([]string{}, resolved.Command...), resolved.Args...),
		Env:  map[string]string{},
	}
	for _, entry := range resolved.Env {
		if name, value, _ := strings.Cut(entry, "="); !unresolved[name] {
			summary.Env[name] = value
		}
	}
	return summary
}
