package cmdutil

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/pod"
	"berth/internal/state/eventlog"
	"berth/internal/state/layout"
	"berth/internal/state/podlog"
)

// Subject is the pod or the application that an argument names.
type Subject struct {
	Name          pod.Name
	IsApplication bool
	// Pods is empty if the name is unknown. Each pod of an application follows its dependencies.
	Pods []pod.Status
}

// ResolveSubject returns what name refers to among pods. A pod has precedence over an application of the same name, which can
// still be named by its key.
func ResolveSubject(pods []pod.Status, name pod.Name) Subject {
	// An application that has no pod yet is reported as a pod of its own name.
	if status, found := (pod.Report{Pods: pods}).FindPod(name); found && status.Application != name {
		return Subject{Name: name, Pods: []pod.Status{status}}
	}
	application := GetApplicationName(name)
	members := slices.DeleteFunc(slices.Clone(pods), func(status pod.Status) bool {
		return status.Application == "" || status.Application != application
	})
	if len(members) == 0 {
		return Subject{Name: name}
	}
	if len(members) > 1 { // An entry of the application's own name is left from a rejected manifest, and is being removed.
		members = slices.DeleteFunc(members, func(status pod.Status) bool { return status.Name == application })
	}
	return Subject{Name: application, IsApplication: true, Pods: SortPodsByDependencies(members)}
}

// GetApplicationName returns the application that argument would name: itself, or NAME for berth-app-NAME.
func GetApplicationName(argument pod.Name) pod.Name {
	if application, isKey := pod.ApplicationFromKey(string(argument)); isKey && application != "" {
		return application
	}
	return argument
}

// SortPodsByDependencies returns pods with each one after those on which it depends. It keeps their order if there is a cycle.
func SortPodsByDependencies(pods []pod.Status) []pod.Status {
	var names []pod.Name
	podsByName := map[pod.Name]pod.Status{}
	for _, status := range pods {
		names = append(names, status.Name)
		podsByName[status.Name] = status
	}
	sortedNames, cycle := pod.SortByDependencies(names, func(name pod.Name) []pod.Dependency { return podsByName[name].DependsOn })
	if cycle != nil {
		return pods
	}
	var sorted []pod.Status
	for _, name := range sortedNames {
		if status, isListed := podsByName[name]; isListed {
			sorted = append(sorted, status)
		}
	}
	return sorted
}

// GetSubject asks the agent what name refers to. An unknown name is an error.
func (a *LocalAgent) GetSubject(ctx context.Context, name pod.Name) (Subject, error) {
	report, err := a.Client().GetReport(ctx)
	if err != nil {
		return Subject{}, err
	}
	subject := ResolveSubject(report.Pods, name)
	if len(subject.Pods) == 0 {
		return Subject{}, pod.NewNotFoundError(name)
	}
	return subject, nil
}

// ListStoredPods returns the pods that have logs and whose names begin with prefix, without the agent. Each status has only the
// name and the application, which is that of the pod's last event.
func (a *LocalAgent) ListStoredPods(prefix pod.Name) ([]pod.Status, error) {
	names, err := podlog.ListPods(layout.LogsDir(a.StateDir))
	var pods []pod.Status
	for _, name := range names {
		if !strings.HasPrefix(string(name), string(prefix)) {
			continue
		}
		status := pod.Status{Name: name}
		events, _ := eventlog.List(layout.EventsDir(a.StateDir), eventlog.Filter{Pod: name}) // The pod's own name works without them.
		for _, event := range events {
			status.Application = cmp.Or(event.Application, status.Application)
		}
		pods = append(pods, status)
	}
	return pods, err
}

// CompleteSubjects completes the first maxCount arguments to the names of applications and pods. If the agent reports no pods or
// is not running, it uses the pods that have logs.
func (a *LocalAgent) CompleteSubjects(maxCount int) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) >= maxCount {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		pods := a.TryGetReport(cmd.Context()).Pods
		if len(pods) == 0 {
			pods, _ = a.ListStoredPods("") // Shell completion cannot display an error.
		}
		var names []cobra.Completion
		for _, status := range pods {
			names = append(names, string(status.Name), string(status.Application))
		}
		slices.Sort(names)
		names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" || slices.Contains(args, name) })
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
