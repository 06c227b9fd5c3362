package supervisor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/supervisor/logforward"
)

// runLifecycle takes the run from any stored phase to pod.RunStopped or pod.RunFinished.
func (r *run) runLifecycle() {
	status := r.state.getStatus()
	for i, current := range r.tasks {
		if status.Tasks[i].Scheduled {
			r.goroutines.Go(current.runStateMachine)
		}
	}
	if status.Phase == pod.RunProvisioning {
		r.createErr = r.createFirstTasks()
	}
	close(r.created)
	if r.createErr != nil {
		return
	}
	status = r.state.waitUntil(context.Background(), func(status *supervisorapi.RunStatus) bool { return status.Phase > pod.RunCreated })
	finishForwarding := logforward.Start(&r.goroutines, logforward.Config{
		Logger: r.logger, Host: r.host, RunID: r.spec.RunID, Commands: r.spec.LogCommands, LogsDir: r.logsDir, StateDir: r.dir,
	})
	defer finishForwarding()
	if status.Phase == pod.RunStarted {
		r.runTasks(status.StartedAt)
	}
	if status.Phase.IsAlive() {
		r.stopTasks()
	}
}

// createFirstTasks creates the first task, or all leading main tasks, so that their start is fast and unlikely to fail.
// A task after an init container is created later, because the init container may supply its files.
func (r *run) createFirstTasks() error {
	var group sync.WaitGroup
	errs := make([]error, len(r.tasks))
	for i, current := range r.tasks {
		isMain := current.spec.Kind == supervisorapi.KindMain
		if isMain || i == 0 {
			group.Go(func() { errs[i] = current.createFirstAttempt() })
		}
		if !isMain {
			break
		}
	}
	group.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	r.state.updateStatus(func(status *supervisorapi.RunStatus) { status.Phase = max(status.Phase, pod.RunCreated) })
	return nil
}

// runTasks starts the tasks, and returns when the run has finished, has exceeded MaxRuntime, or is asked to stop.
func (r *run) runTasks(startedAt time.Time) {
	ctx := context.Background()
	if r.spec.MaxRuntime > 0 {
		var cancel context.CancelFunc
		ctx, cancel = r.clock.WithDeadline(ctx, startedAt.Add(r.spec.MaxRuntime))
		defer cancel()
	}
	if r.startTasks(ctx) {
		r.waitWhileStarted(ctx, r.isFinished)
	}
}

// startTasks schedules the tasks in order. It returns false if an init task fails, ctx expires or a stop is requested.
func (r *run) startTasks(ctx context.Context) bool {
	for i, current := range r.tasks {
		if current.spec.Kind == supervisorapi.KindStopScript {
			continue
		}
		current.scheduleOnce()
		if !r.waitWhileStarted(ctx, func(status *supervisorapi.RunStatus) bool { return r.unblocksNextTask(status, i) }) {
			return false
		}
		if status := current.getStatus(); status.Kind == supervisorapi.KindInit && !status.HasSucceeded() {
			return false
		}
	}
	return true
}

// waitWhileStarted waits for predicate. It returns false if the run leaves pod.RunStarted first, or if ctx expires first,
// which it records as DeadlineExceeded.
func (r *run) waitWhileStarted(ctx context.Context, predicate func(*supervisorapi.RunStatus) bool) bool {
	status := r.state.waitUntil(ctx, func(status *supervisorapi.RunStatus) bool {
		return status.Phase != pod.RunStarted || predicate(status)
	})
	if status.Phase != pod.RunStarted {
		return false
	}
	if !predicate(&status) {
		r.state.updateStatus(func(status *supervisorapi.RunStatus) { status.DeadlineExceeded = true })
		return false
	}
	return true
}

// unblocksNextTask reports whether the task at index has progressed far enough for the next task to start.
func (r *run) unblocksNextTask(status *supervisorapi.RunStatus, index int) bool {
	spec := &r.spec.Tasks[index]
	current := status.Tasks[index]
	next := status.Tasks[min(index+1, len(status.Tasks)-1)]
	switch {
	case current.Phase == supervisorapi.TaskDone:
		return true
	case current.Kind == supervisorapi.KindMain:
		mustWait := spec.PostStart != nil || next.Kind == supervisorapi.KindScript
		return !mustWait || current.PostStartDone || current.LastExit != nil
	case current.Kind == supervisorapi.KindSidecar:
		// After recovery, next.Scheduled shows that the sidecar passed earlier, even if it is restarting now.
		return next.Scheduled || current.PostStartDone && (current.StartupProbePassed || !spec.WaitForStartupProbe)
	}
	return false
}

// isFinished reports whether all main tasks are done and the run ends with them.
func (r *run) isFinished(status *supervisorapi.RunStatus) bool {
	return !r.spec.KeepRunningWithoutMain && !slices.ContainsFunc(status.Tasks, func(taskStatus supervisorapi.TaskStatus) bool {
		return taskStatus.Kind == supervisorapi.KindMain && taskStatus.Phase != supervisorapi.TaskDone
	})
}

// stopTasks runs the stop scripts, stops all other tasks except sidecars concurrently, and then stops the sidecars in
// reverse order.
func (r *run) stopTasks() {
	status := r.state.getStatus()
	deadline := status.StopDeadline
	if deadline.IsZero() {
		deadline = r.clock.Now().Add(r.spec.StopGracePeriod)
	}
	if status.Phase == pod.RunStopping && !status.StartedAt.IsZero() {
		r.runStopScripts()
	}
	var group sync.WaitGroup
	for _, current := range r.tasks {
		if current.spec.Kind != supervisorapi.KindSidecar {
			group.Go(func() { current.stopAndWait(deadline) })
		}
	}
	group.Wait()
	for _, current := range slices.Backward(r.tasks) {
		if current.spec.Kind == supervisorapi.KindSidecar {
			current.stopAndWait(current.extendKillDeadline(deadline))
		}
	}
	r.state.updateStatus(func(status *supervisorapi.RunStatus) {
		if status.Phase == pod.RunStopping {
			status.Phase = pod.RunStopped
		} else {
			status.Phase = pod.RunFinished
		}
	})
}

// runStopScripts runs the stop scripts sequentially, each for at most one grace period.
func (r *run) runStopScripts() {
	for _, script := range r.tasks {
		if script.spec.Kind != supervisorapi.KindStopScript {
			continue
		}
		script.scheduleOnce()
		ctx, cancel := context.WithTimeout(r.cutoffs.handlers, r.spec.StopGracePeriod)
		script.waitUntil(ctx, isDone)
		cancel()
		script.stopAndWait(r.clock.Now())
	}
}
