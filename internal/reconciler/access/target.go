package access

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
)

// target is the container that a request names.
type target struct {
	pod pod.Name
	// spec and container are empty if the pod has no valid manifest.
	spec      *pod.Spec
	container *pod.Container
	// digest is that of the container's image, or empty if it is unknown.
	digest string
	runID  pod.RunID
	// task and status are nil if the container is not part of a run.
	task   *supervisorapi.TaskSpec
	status *supervisorapi.TaskStatus
}

func (t target) isRunning() bool {
	return t.status != nil && t.status.Phase == supervisorapi.TaskRunning
}

// findTarget returns a container of the pod name. An empty containerName selects the first main container.
func (s *Service) findTarget(ctx context.Context, name pod.Name, containerName string) (target, error) {
	snapshot, exists := s.deps.Pods.Get(name)
	if !exists {
		return target{}, pod.NewNotFoundError(name)
	}
	ctx, cancel := context.WithTimeout(ctx, launcher.SupervisorTimeout)
	defer cancel()
	if err := s.deps.Supervisor.WaitUntilConnected(ctx); err != nil {
		return target{}, fmt.Errorf("connect to the supervisor: %w", err)
	}
	runs, _ := s.deps.Supervisor.GetRuns(name)
	run, hasRun := runs[snapshot.Status.RunNumber]
	if !hasRun && len(runs) > 0 {
		run = runs[slices.Max(slices.Collect(maps.Keys(runs)))]
	}
	revision := selectRevision(snapshot.Record, run.RunID.RunNumber)
	if revision == nil {
		declared := s.deps.GetDeclaredSpec(name)
		if declared == nil {
			return target{pod: name, spec: &pod.Spec{}, container: &pod.Container{}}, nil
		}
		revision = &lifecycle.Revision{Spec: *declared}
	}
	container, err := selectContainer(name, &revision.Spec, containerName)
	if err != nil {
		return target{}, err
	}
	found := target{pod: name, spec: &revision.Spec, container: container, digest: revision.Digests[container.Name], runID: run.RunID}
	if index := selectTask(run.Tasks, container.Name); index >= 0 {
		// The spec is missing if the run has just been removed.
		if runSpec, err := supervisorapi.ReadRunSpec(s.config.Paths, s.config.BootID, run.RunID); err == nil && index < len(runSpec.Tasks) {
			found.task = &runSpec.Tasks[index]
			found.status = &run.Tasks[index]
		}
	}
	return found, nil
}

// selectRevision returns the revision of run runNumber, or else the first revision of record, or nil.
func selectRevision(record *lifecycle.Record, runNumber int) *lifecycle.Revision {
	if instance := record.FindInstance(runNumber); instance != nil {
		return &instance.Revision
	}
	if revisions := record.ListRevisions(); len(revisions) > 0 {
		return revisions[0]
	}
	return nil
}

func selectContainer(name pod.Name, spec *pod.Spec, containerName string) (*pod.Container, error) {
	var names []string
	for i := range spec.Containers {
		container := &spec.Containers[i]
		if container.Name == containerName || containerName == "" && container.Role == pod.RoleMain {
			return container, nil
		}
		names = append(names, container.Name)
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("pod %s has no containers", name)
	}
	return nil, fmt.Errorf("pod %s has no container %q; it has %s", name, containerName, strings.Join(names, ", "))
}

// selectTask returns the index of the container's first running task, or else of its first task, or -1. It ignores scripts.
func selectTask(tasks []supervisorapi.TaskStatus, containerName string) int {
	selected := -1
	for i := range tasks {
		switch task := &tasks[i]; {
		case task.Container != containerName || task.Kind.IsScript():
		case task.Phase == supervisorapi.TaskRunning:
			return i
		case selected < 0:
			selected = i
		}
	}
	return selected
}

// minStableUptime separates a container that keeps crashing from one that has crashed.
const minStableUptime = time.Minute

// isCrashing reports whether the last attempt of a task was short, and the current one, at the time now, has not lasted longer.
func isCrashing(status *supervisorapi.TaskStatus, now time.Time) bool {
	last := status.LastExit
	if last == nil || !last.StartedAt.IsZero() && last.FinishedAt.Sub(last.StartedAt) >= minStableUptime {
		return false
	}
	return status.ConsecutiveFailures > 0 && now.Sub(status.StartedAt) < minStableUptime
}
