package podcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/pod"
)

// requestFunc sends a control request for one pod, and returns the text to print after the pod's name if it succeeds.
type requestFunc func(cmd *cobra.Command, client control.Client, name pod.Name) (string, error)

// newRequest returns the requestFunc for a method that has only one successful outcome.
func newRequest(method func(control.Client, context.Context, pod.Name) error, successMessage string) requestFunc {
	return func(cmd *cobra.Command, client control.Client, name pod.Name) (string, error) {
		return successMessage, method(client, cmd.Context(), name)
	}
}

// operation is a control request that a command sends for each pod that its arguments name, directly or through an application.
type operation struct {
	call requestFunc
	// waitsForLaunch is true if call blocks until the pod has been launched. It is read after the flags are parsed.
	waitsForLaunch *bool
	// startsWithDependents reverses the order, in which a pod otherwise follows its dependencies.
	startsWithDependents bool
}

// configureCommand makes cmd apply the operation to the pods in its arguments, and returns cmd.
func (o operation) configureCommand(cmd *cobra.Command) *cobra.Command {
	var agent cmdutil.LocalAgent
	cmd.Args = cmdutil.PodArgs(1, math.MaxInt)
	cmd.ValidArgsFunction = agent.CompleteSubjects(math.MaxInt)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *o.waitsForLaunch {
			if err := agent.SkipStartupScriptWait(); err != nil {
				return err
			}
		}
		report, err := agent.Client().GetReport(cmd.Context())
		if err != nil {
			return addRequestContext(err, cmd.Name(), strings.Join(args, " "))
		}
		pods := selectPods(report, args)
		if *o.waitsForLaunch {
			warnOfStoppedDependencies(cmd, report, pods)
		}
		return o.applyToPods(cmd, agent.Client(), pods)
	}
	return agent.ConfigureCommand(cmd)
}

// selectPods returns each pod that args name once, in dependency order. An unknown name yields a status with only that name.
func selectPods(report pod.Report, args []string) []pod.Status {
	podsByName := map[pod.Name]pod.Status{}
	for _, arg := range args {
		subject := cmdutil.ResolveSubject(report.Pods, pod.Name(arg))
		if len(subject.Pods) == 0 {
			podsByName[subject.Name] = pod.Status{Name: subject.Name}
		}
		for _, status := range subject.Pods {
			podsByName[status.Name] = status
		}
	}
	byName := func(a, b pod.Status) int { return cmp.Compare(a.Name, b.Name) }
	return cmdutil.SortPodsByDependencies(slices.SortedFunc(maps.Values(podsByName), byName))
}

// warnOfStoppedDependencies explains why the launch of one of pods will block.
func warnOfStoppedDependencies(cmd *cobra.Command, report pod.Report, pods []pod.Status) {
	for _, status := range pods {
		for _, dependency := range status.DependsOn {
			_, isSelected := pod.Report{Pods: pods}.FindPod(dependency.Pod)
			if required, _ := report.FindPod(dependency.Pod); required.Phase == pod.PhaseStopped && !isSelected && !dependency.Optional {
				cmdutil.PrintWarnings(cmd, fmt.Sprintf("%s depends on %s, which is stopped; run 'berth start %[2]s'", status.Name, required.Name))
			}
		}
	}
}

// podRequest is the state of the operation for one pod.
type podRequest struct {
	status pod.Status
	// err is valid when done is closed.
	done chan struct{}
	err  error
}

// applyToPods sends the requests for pods, which are in dependency order. Those of unrelated pods are concurrent, and a failed
// one does not cancel them.
func (o operation) applyToPods(cmd *cobra.Command, client control.Client, pods []pod.Status) error {
	if o.startsWithDependents {
		slices.Reverse(pods)
	}
	var (
		requests []*podRequest
		stdoutMu sync.Mutex
	)
	for _, status := range pods {
		request := &podRequest{status: status, done: make(chan struct{})}
		earlierRequests := slices.Clip(requests)
		requests = append(requests, request)
		go func() {
			defer close(request.done)
			message, err := o.sendInOrder(cmd, client, status, earlierRequests)
			if err != nil {
				request.err = addRequestContext(err, cmd.Name(), string(status.Name))
				return
			}
			stdoutMu.Lock()
			defer stdoutMu.Unlock()
			_, request.err = fmt.Fprintln(cmd.OutOrStdout(), status.Name, message)
		}()
	}
	var errs []error
	for _, request := range requests {
		<-request.done
		errs = append(errs, request.err)
	}
	return errors.Join(errs...)
}

// sendInOrder sends the request for status after those of earlierRequests to which a dependency relates it.
func (o operation) sendInOrder(
	cmd *cobra.Command, client control.Client, status pod.Status, earlierRequests []*podRequest,
) (string, error) {
	for _, earlier := range earlierRequests {
		dependency, dependsOnEarlier := findDependency(status, earlier.status.Name)
		if _, isDependencyOfEarlier := findDependency(earlier.status, status.Name); dependsOnEarlier || isDependencyOfEarlier {
			<-earlier.done
		}
		// The request would block until the dependency has recovered.
		if dependsOnEarlier && !dependency.Optional && earlier.err != nil && *o.waitsForLaunch {
			return "", fmt.Errorf("skipped because of its dependency %s", earlier.status.Name)
		}
	}
	return o.call(cmd, client, status.Name)
}

func findDependency(status pod.Status, name pod.Name) (pod.Dependency, bool) {
	for _, dependency := range status.DependsOn {
		if dependency.Pod == name {
			return dependency, true
		}
	}
	return pod.Dependency{}, false
}

// addRequestContext prefixes err with the command and the pod, unless err already names the pod, as a backend error does.
func addRequestContext(err error, commandName, podName string) error {
	if response, ok := errors.AsType[*control.Error](err); ok {
		protocolCodes := []control.ErrorCode{control.CodeInvalidRequest, control.CodeUnknownMethod, control.CodeInternal}
		if !slices.Contains(protocolCodes, response.Code) {
			return err
		}
	}
	if errors.Is(err, pod.ErrNotFound) {
		return err
	}
	return fmt.Errorf("%s %s: %w", commandName, podName, err)
}
