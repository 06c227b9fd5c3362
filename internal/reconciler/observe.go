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

// maxSetupFailures is the number of consecutive setup errors after which a run is recreated instead of restarted.
const maxSetupFailures = 3

// observeHost returns the part of the observation that does not depend on the runs. Call it before Supervisor.GetRuns: the runs
// are then at least as recent as Now, even if the agent is paused in between.
func (w *worker) observeHost() lifecycle.Observation {
	now := w.deps.Clock.Now()
	return lifecycle.Observation{
		Now: now, WallClockOffset: w.deps.Clock.ToWall(now).Sub(now), ProbingSince: w.updateProbingSince(now),
		BootID: w.config.BootID, Machine: w.deps.Host.GetMachineIdentity(), HostFault: w.deps.Supervisor.GetHostFault(),
		DrainDuration: w.config.DrainDuration, SourceTimeoutElapsed: now.Sub(w.startedAt) >= w.config.SourceTimeout,
	}
}

// updateProbingSince returns the start of the agent or the end of its last pause. An overdue probe or reconcile shows a pause.
func (w *worker) updateProbingSince(now time.Time) time.Time {
	if !w.requeueAt.IsZero() && now.Sub(w.requeueAt) >= prober.PauseThreshold {
		w.resumedAt = now
	}
	w.requeueAt = time.Time{}
	return findLatest(w.startedAt, w.resumedAt, w.deps.Prober.GetResumedAt())
}

// observeRuns sets the Runs and FreeMemoryBytes of observed.
func (w *worker) observeRuns(observed *lifecycle.Observation, runs runStatuses) {
	observed.Runs = map[int]lifecycle.RunState{}
	for _, runNumber := range w.deps.Launcher.ListRuns(w.name) {
		observed.Runs[runNumber] = lifecycle.RunState{Phase: pod.RunProvisioning}
	}
	// Memory only decides whether two runs overlap, which is decided when the next run has been created.
	needsMemory := w.record.Next != nil && w.record.Current != nil && runs[w.record.Next.RunNumber].Phase == pod.RunCreated
	if needsMemory {
		observed.FreeMemoryBytes = w.deps.Host.GetFreeMemory()
	}
	w.updatePostStartTimes(runs, observed.Now)
	for runNumber, run := range runs {
		state := lifecycle.RunState{Phase: run.Phase}
		if instance := w.record.FindInstance(runNumber); instance != nil && w.record.BootID == w.config.BootID {
			state = w.summarizeRun(instance, run, observed)
		}
		if needsMemory {
			state.MemoryBytes = w.deps.Host.GetRunMemory(run)
		}
		observed.Runs[runNumber] = state
	}
}

// hasStandbyConnections measures only after the current run has been ready, so that it does not delay the switch of the traffic.
func (w *worker) hasStandbyConnections(standby supervisorapi.RunStatus) bool {
	current := w.record.Current
	return standby.Phase.IsAlive() && (current == nil || !current.HasBeenReady || w.deps.Network.HasConnections(standby.RunID))
}

// summarizeRun reduces the tasks of run and their probe results to one state, with secrets redacted.
func (w *worker) summarizeRun(
	instance *lifecycle.Instance, run supervisorapi.RunStatus, observed *lifecycle.Observation,
) lifecycle.RunState {
	secrets := w.deps.Secrets.GetRunSecrets(run.RunID)
	state := lifecycle.RunState{
		ID: run.RunID, Phase: run.Phase, LastStartedAt: run.StartedAt, Failures: listFailures(run, secrets),
		Containers:     w.buildContainerStatuses(instance, run, observed.Now),
		HasConnections: instance == w.record.Standby && w.hasStandbyConnections(run),
	}
	readySince := run.StartedAt
	for i := range run.Tasks {
		task := &run.Tasks[i]
		state.ProcessStarted = state.ProcessStarted || task.HasStarted()
		if task.Kind.IsScript() {
			continue
		}
		state.LastStartedAt = findLatest(state.LastStartedAt, task.StartedAt)
		taskReadySince, notReadyMessage := w.getTaskReadiness(instance, run, i, observed)
		readySince = findLatest(readySince, taskReadySince)
		state.NotReadyMessage = cmp.Or(state.NotReadyMessage, notReadyMessage)
		state.NeedsRecreate = state.NeedsRecreate || hasRepeatedSetupErrors(task)
		if dueAt := getRestartDueAt(task); !dueAt.IsZero() && (state.RestartDueAt.IsZero() || dueAt.Before(state.RestartDueAt)) {
			state.RestartDueAt = dueAt
		}
	}
	state.NotReadyMessage = secrets.Redact(state.NotReadyMessage)
	state.Ready = run.Phase == pod.RunStarted && state.NotReadyMessage == ""
	if state.Ready {
		state.ReadySince = readySince
	}
	if run.Phase == pod.RunFinished {
		state.Result = buildRunResult(run, state)
		state.Result.Message = secrets.Redact(state.Result.Message)
	}
	state.HealthCheck, state.Warnings = w.summarizeHealthChecks(instance, run, secrets)
	state.Warnings = append(state.Warnings, w.deps.Launcher.InspectRun(&instance.Revision, &state)...)
	return state
}

// listFailures returns the recent failures of all tasks of run except scripts, oldest first.
func listFailures(run supervisorapi.RunStatus, secrets *secret.Set) []lifecycle.RunFailure {
	var failures []lifecycle.RunFailure
	for i := range run.Tasks {
		task := &run.Tasks[i]
		if task.Kind.IsScript() {
			continue
		}
		for _, exit := range listTaskFailures(task) {
			failures = append(failures, lifecycle.RunFailure{
				StartedAt: exit.StartedAt, FinishedAt: exit.FinishedAt, Message: secrets.Redact(formatExit(task, &exit)),
				ExitedCleanly: exit.Reason == supervisorapi.ReasonCompleted, HostFault: secrets.Redact(exit.HostFault),
			})
		}
	}
	slices.SortStableFunc(failures, func(a, b lifecycle.RunFailure) int { return a.FinishedAt.Compare(b.FinishedAt) })
	return failures
}

// listTaskFailures returns RecentFailures, preceded by FirstFailure if that is older. The first failure is missing from the list
// after many others, and after an upgrade from a supervisor that had no list.
func listTaskFailures(task *supervisorapi.TaskStatus) []supervisorapi.Exit {
	first, recent := task.FirstFailure, task.RecentFailures
	if first == nil || len(recent) > 0 && recent[0].Attempt <= first.Attempt {
		return recent
	}
	return append([]supervisorapi.Exit{*first}, recent...)
}

func findLatest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// getRestartDueAt returns when the restart of task is due, or the zero time unless it waits for one or is being recreated.
func getRestartDueAt(task *supervisorapi.TaskStatus) time.Time {
	switch {
	case task.LastExit == nil || task.Phase == supervisorapi.TaskRunning || task.Phase == supervisorapi.TaskDone:
		return time.Time{}
	case task.Phase == supervisorapi.TaskBackoff && task.RetryAt.After(task.LastExit.FinishedAt):
		return task.RetryAt
	default:
		return task.LastExit.FinishedAt
	}
}

// hasRepeatedSetupErrors reports whether the last attempts of task all failed in a way that a new run can fix. A shortage on the
// host, such as a full disk, is not one, and a new run would lose the emptyDirs.
func hasRepeatedSetupErrors(task *supervisorapi.TaskStatus) bool {
	recent := task.RecentFailures[max(len(task.RecentFailures)-maxSetupFailures, 0):]
	isOtherFailure := func(exit supervisorapi.Exit) bool {
		return exit.Reason != supervisorapi.ReasonSetupError || exit.Transient
	}
	return task.Phase == supervisorapi.TaskBackoff && task.ConsecutiveFailures >= maxSetupFailures &&
		!isOtherFailure(*task.LastExit) && !slices.ContainsFunc(recent, isOtherFailure)
}

func formatExit(task *supervisorapi.TaskStatus, exit *supervisorapi.Exit) string {
	return fmt.Sprintf("container %s %v", task.Container, exit)
}

// buildRunResult returns the result of a finished run. The first failed main or init task determines the exit code.
func buildRunResult(run supervisorapi.RunStatus, state lifecycle.RunState) *lifecycle.RunResult {
	result := &lifecycle.RunResult{Succeeded: true, ProcessStarted: state.ProcessStarted, Containers: state.Containers}
	for i := range run.Tasks {
		task := &run.Tasks[i]
		determinesResult := task.Kind == supervisorapi.KindMain || task.Kind == supervisorapi.KindInit
		if determinesResult && task.LastExit != nil && !task.HasSucceeded() {
			result.Succeeded = false
			result.ExitCode = cmp.Or(task.LastExit.Code, 1)
			result.Message = formatExit(task, task.LastExit)
			break
		}
	}
	if run.DeadlineExceeded {
		result.Succeeded = false
		result.ExitCode = cmp.Or(result.ExitCode, 1)
		result.Message = "the run exceeded activeDeadlineSeconds"
	}
	return result
}
