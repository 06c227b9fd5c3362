package reconciler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/prober"
	"berth/internal/resource/secret"
)

// getTaskReadiness returns since when the task at taskIndex is known to have been ready, or why it is not ready.
func (w *worker) getTaskReadiness(
	instance *lifecycle.Instance, run supervisorapi.RunStatus, taskIndex int, observed *lifecycle.Observation,
) (readySince time.Time, notReadyMessage string) {
	task := &run.Tasks[taskIndex]
	if task.HasSucceeded() {
		return task.LastExit.FinishedAt, ""
	}
	if message := explainNotRunning(task); message != "" {
		return time.Time{}, message
	}
	key := newTargetKey(run, task)
	state := w.deps.Prober.GetState(key)
	readySince = findLatest(task.StartedAt, w.postStartTimes[key])
	if findProbedContainer(instance, run, taskIndex) != nil {
		if !state.Ready {
			return time.Time{}, fmt.Sprintf("container %s: %s", task.Container, cmp.Or(state.FailureMessage, "its probe has not passed yet"))
		}
		readySince = findLatest(readySince, computeProbedSince(state.ReadySince, state.Unconfirmed, observed))
	}
	if check := state.HealthCheck; instance.HealthCheckGates && findHealthCheck(instance, run, taskIndex) != nil {
		if !check.Passing {
			cause := cmp.Or(check.FailureMessage, "the image's HEALTHCHECK has not passed yet")
			return time.Time{}, fmt.Sprintf("container %s: %s", task.Container, cause)
		}
		readySince = findLatest(readySince, computeProbedSince(check.PassingSince, check.Unconfirmed, observed))
	}
	return readySince, ""
}

// computeProbedSince returns the start of the period that a passing probe covers. The period is empty while the result is
// unconfirmed, so a run is not proven between a failure and the failure threshold.
func computeProbedSince(passingSince time.Time, isUnconfirmed bool, observed *lifecycle.Observation) time.Time {
	if isUnconfirmed {
		return observed.Now
	}
	return findLatest(passingSince, observed.ProbingSince)
}

// explainNotRunning returns why task, which has not succeeded, cannot be ready whatever its probes say, or "".
func explainNotRunning(task *supervisorapi.TaskStatus) string {
	switch {
	case task.Phase == supervisorapi.TaskBackoff || task.Phase == supervisorapi.TaskDone && task.LastExit != nil:
		return formatExit(task, task.LastExit)
	case task.Kind == supervisorapi.KindInit:
		return fmt.Sprintf("init container %s has not finished", task.Container)
	case task.Phase != supervisorapi.TaskRunning || !task.PostStartDone:
		return fmt.Sprintf("container %s is starting", task.Container)
	case task.Termination != nil:
		return fmt.Sprintf("container %s is stopping: %s", task.Container, task.Termination.Cause)
	}
	return ""
}

// updatePostStartTimes sets w.postStartTimes. The supervisor does not report when a handler finished.
func (w *worker) updatePostStartTimes(runs runStatuses, now time.Time) {
	times := map[prober.TargetKey]time.Time{}
	for runNumber, run := range runs {
		instance := w.record.FindInstance(runNumber)
		for i := range run.Tasks {
			task := &run.Tasks[i]
			hasHandler := func(container pod.Container) bool {
				return container.Name == task.Container && container.PostStart != nil
			}
			if instance != nil && task.PostStartDone && slices.ContainsFunc(instance.Spec.Containers, hasHandler) {
				key := newTargetKey(run, task)
				times[key] = cmp.Or(w.postStartTimes[key], now)
			}
		}
	}
	w.postStartTimes = times
}

// summarizeHealthChecks returns the combined result of the HEALTHCHECKs of run, and a warning for each that fails without gating.
func (w *worker) summarizeHealthChecks(
	instance *lifecycle.Instance, run supervisorapi.RunStatus, secrets *secret.Set,
) (result lifecycle.HealthCheckState, warnings []string) {
	var checkCount, passingCount, failingCount int
	for i := range run.Tasks {
		task := &run.Tasks[i]
		if task.HasSucceeded() || findHealthCheck(instance, run, i) == nil {
			continue
		}
		checkCount++
		switch check := w.deps.Prober.GetState(newTargetKey(run, task)).HealthCheck; {
		case check.Passing:
			passingCount++
		case check.Failing:
			failingCount++
			if !instance.HealthCheckGates {
				warnings = append(warnings, formatHealthCheckWarning(task.Container, secrets.Redact(check.FailureMessage)))
			}
		}
	}
	switch {
	case failingCount > 0:
		return lifecycle.HealthCheckFailing, warnings
	case checkCount > 0 && passingCount == checkCount:
		return lifecycle.HealthCheckPassing, nil
	}
	return lifecycle.HealthCheckUnknown, nil
}

func formatHealthCheckWarning(container, failureMessage string) string {
	return fmt.Sprintf("container %s: %s; this does not affect readiness, because the previous revision did not pass one; "+
		"add a readinessProbe to replace the check", container, failureMessage)
}
