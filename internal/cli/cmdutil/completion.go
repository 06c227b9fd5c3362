package cmdutil

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/pod"
	"berth/internal/state/layout"
	"berth/internal/state/podlog"
)

// CompletePodNames completes the first maxCount arguments to pod names. If the agent reports no pods or is not running,
// it uses the pods that have logs.
func (a *LocalAgent) CompletePodNames(maxCount int) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) >= maxCount {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		var names []cobra.Completion
		for _, status := range a.TryGetReport(cmd.Context()).Pods {
			names = append(names, string(status.Name))
		}
		if len(names) == 0 {
			podsWithLogs, _ := podlog.ListPods(layout.LogsDir(a.StateDir)) // Shell completion cannot display an error.
			for _, name := range podsWithLogs {
				names = append(names, string(name))
			}
		}
		names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(args, name) })
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// AddContainerFlag adds --container (-c), which completes to the containers of the pod in the arguments.
func (a *LocalAgent) AddContainerFlag(cmd *cobra.Command, container *string, usage string) {
	cmd.Flags().StringVarP(container, "container", "c", "", usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("container",
		func(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
			status, _ := a.TryGetReport(cmd.Context()).FindPod(findPodArgument(args))
			return ListContainerNames(status), cobra.ShellCompDirectiveNoFileComp
		}))
}

// findPodArgument returns the pod of the first argument or, if the first two include a POD:PATH, the pod of that.
func findPodArgument(args []string) pod.Name {
	for _, arg := range args[:min(2, len(args))] {
		if name, _, hasPath := strings.Cut(arg, ":"); hasPath {
			return pod.Name(name)
		}
	}
	return GetOptionalPod(args)
}

// ListContainerNames returns the names of the containers in status.
func ListContainerNames(status pod.Status) []string {
	var names []string
	for _, container := range status.Containers {
		names = append(names, container.Name)
	}
	return names
}
