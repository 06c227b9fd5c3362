package logs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"berth/internal/cli/cmdutil"
	"berth/internal/pod"
	"berth/internal/state/podlog"
)

// selection is the set of pods whose logs are printed: one pod, or those of an application.
type selection struct {
	agent   *cmdutil.LocalAgent
	subject cmdutil.Subject
	// template is the query that the flags describe, and queries has a copy of it for each pod.
	template query
	queries  []*query
	// checkedPods has the pods whose membership is known.
	checkedPods map[pod.Name]bool
}

// newSelection resolves name through the agent or, if that reports no such name, through the stored logs and events.
func newSelection(ctx context.Context, agent *cmdutil.LocalAgent, template query, name pod.Name) (*selection, error) {
	subject := cmdutil.ResolveSubject(agent.TryGetReport(ctx).Pods, name)
	if len(subject.Pods) == 0 {
		storedPods, err := agent.ListStoredPods(cmdutil.GetApplicationName(name))
		if err != nil {
			return nil, err
		}
		subject = cmdutil.ResolveSubject(storedPods, name)
	}
	if len(subject.Pods) == 0 {
		return nil, pod.NewNotFoundError(name)
	}
	if subject.IsApplication && template.runNumber != 0 {
		return nil, cmdutil.NewUsageError(fmt.Errorf("each pod of application %s has its own run numbers: use --run with a pod, such as %s",
			subject.Name, subject.Pods[0].Name))
	}
	return &selection{agent: agent, subject: subject, template: template, checkedPods: map[pod.Name]bool{}}, nil
}

func (s *selection) addPod(name pod.Name) *query {
	podQuery := s.template
	podQuery.pod = name
	s.queries = append(s.queries, &podQuery)
	s.checkedPods[name] = true
	return &podQuery
}

// selectLogs returns the stored logs of all pods. A pod that lacks the requested container or an earlier run is an error only if
// every pod does.
func (s *selection) selectLogs() ([]selectedLog, error) {
	var (
		selected []selectedLog
		errs     []error
	)
	for _, status := range s.subject.Pods {
		logs, err := s.addPod(status.Name).selectLogs(status)
		if _, isMismatch := errors.AsType[mismatchError](err); isMismatch {
			errs = append(errs, err)
		} else if err != nil {
			return nil, err
		}
		selected = append(selected, logs...)
	}
	if len(errs) < len(s.subject.Pods) {
		return selected, nil
	}
	return nil, errors.Join(errs...)
}

// addNewMembers adds the pods that have joined the application, and have logs, since the last call.
func (s *selection) addNewMembers(ctx context.Context) error {
	if !s.subject.IsApplication {
		return nil
	}
	names, err := podlog.ListPods(s.template.logsDir)
	names = slices.DeleteFunc(names, func(name pod.Name) bool {
		return s.checkedPods[name] || !strings.HasPrefix(string(name), string(pod.FormatMemberName(s.subject.Name, "")))
	})
	if len(names) == 0 {
		return err
	}
	report := s.agent.TryGetReport(ctx)
	for _, name := range names {
		status, found := report.FindPod(name)
		s.checkedPods[name] = found
		if status.Application == s.subject.Name {
			s.addPod(name)
		}
	}
	return err
}

// listPods returns the statuses in report of the selected pod, or of the application's present pods.
func (s *selection) listPods(report pod.Report) []pod.Status {
	return slices.DeleteFunc(slices.Clone(report.Pods), func(status pod.Status) bool {
		if s.subject.IsApplication {
			return status.Application != s.subject.Name
		}
		return status.Name != s.subject.Name
	})
}
