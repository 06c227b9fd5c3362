package reconciler

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// command is a user's change to a record. The pod's worker applies it in its next reconcile.
type command struct {
	edit   func(lifecycle.Record) lifecycle.Record
	result chan error
}

// wrapPodError adds the pod's name to the error of a command.
func wrapPodError(name pod.Name, err error) error { return fmt.Errorf("pod %s: %w", name, err) }

func completeCommands(commands []command, err error) {
	for _, cmd := range commands {
		cmd.result <- err
	}
}

// applyCommands dequeues the pending commands, and returns them with the edited record. Any command also skips the
// backoff of the pod's operations.
func (w *worker) applyCommands(statuses operationStatuses) (lifecycle.Record, []command) {
	w.mu.Lock()
	commands := w.commands
	w.commands = nil
	w.mu.Unlock()
	record := w.record
	for _, cmd := range commands {
		record = cmd.edit(record)
		for _, op := range w.operations {
			op.skipBackoff(statuses)
		}
	}
	return record, commands
}

// submitCommand returns when edit has been applied to the pod's record and the record is durable. On a disk that cannot be written
// the command still takes effect, so that is not an error: the pod's status has a warning, and the store keeps trying.
func (r *Reconciler) submitCommand(ctx context.Context, name pod.Name, edit func(lifecycle.Record) lifecycle.Record) error {
	if err := r.editRecord(ctx, name, edit); err != nil {
		return err
	}
	if err := r.deps.Records.Sync(name); err != nil && r.deps.Disk.DescribeFault() == "" {
		return wrapPodError(name, err)
	}
	return nil
}

// editRecord returns when edit has been applied to the pod's record, and the pod's snapshot has the result.
func (r *Reconciler) editRecord(ctx context.Context, name pod.Name, edit func(lifecycle.Record) lifecycle.Record) error {
	cmd := command{edit: edit, result: make(chan error, 1)}
	r.mu.Lock()
	w := r.workers[name]
	if w != nil {
		w.commands = append(w.commands, cmd)
	}
	r.mu.Unlock()
	if w == nil {
		return pod.NewNotFoundError(name)
	}
	r.deps.Queue.Add(name)
	select {
	case err := <-cmd.result:
		if err != nil {
			return wrapPodError(name, err)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// waitUntil calls isDone after each change of the pod, until it returns true or an error.
func (r *Reconciler) waitUntil(ctx context.Context, name pod.Name, isDone func(PodSnapshot) (bool, error)) error {
	for {
		changed := r.deps.Snapshots.Changed()
		snapshot, exists := r.deps.Snapshots.Get(name)
		if !exists {
			return pod.NewNotFoundError(name)
		}
		if done, err := isDone(snapshot); err != nil {
			return wrapPodError(name, err)
		} else if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Stop stops a pod until Start is called, and returns when its processes have exited.
func (r *Reconciler) Stop(ctx context.Context, name pod.Name) error {
	if err := r.submitCommand(ctx, name, lifecycle.Record.RequestStop); err != nil {
		return err
	}
	return r.waitUntil(ctx, name, func(snapshot PodSnapshot) (bool, error) {
		return !snapshot.HasProcesses || !snapshot.Record.IsStopRequested(), nil
	})
}

// Start reverses Stop, and returns when the pod has been launched.
func (r *Reconciler) Start(ctx context.Context, name pod.Name) error {
	if err := r.submitCommand(ctx, name, lifecycle.Record.RequestStart); err != nil {
		return err
	}
	return r.waitForLaunch(ctx, name, 0)
}

// Restart replaces a pod's run, and returns when the new run has been launched.
func (r *Reconciler) Restart(ctx context.Context, name pod.Name) error {
	var before lifecycle.Record
	err := r.submitCommand(ctx, name, func(record lifecycle.Record) lifecycle.Record {
		before = record
		if record.IsStopRequested() {
			return record
		}
		return record.RequestRestart()
	})
	if err != nil {
		return err
	}
	if before.IsStopRequested() {
		return wrapPodError(name, errors.New("stopped by `berth stop`; use `berth start`"))
	}
	return r.waitForLaunch(ctx, name, before.LastRunNumber)
}

// waitForLaunch waits until the current run has started and its number is greater than afterRunNumber.
func (r *Reconciler) waitForLaunch(ctx context.Context, name pod.Name, afterRunNumber int) error {
	return r.waitUntil(ctx, name, func(snapshot PodSnapshot) (bool, error) {
		record, current, status := snapshot.Record, snapshot.Record.Current, snapshot.Status
		isNewRun := current != nil && current.RunNumber > afterRunNumber
		started := slices.ContainsFunc(status.Containers, func(container pod.ContainerStatus) bool { return container.StartedAt != nil })
		switch {
		case isNewRun && (started || current.Result != nil && current.Result.ProcessStarted):
			return true, nil
		case record.IsStopRequested() || record.IsTerminating():
			return false, errors.New("stopped or deleted before the new run started")
		case afterRunNumber > 0 && record.Restart.Error != "":
			return false, errors.New(record.Restart.Error)
		case record.IsScheduled() && record.Restart.Phase == lifecycle.RestartNone:
			return true, nil // Only its schedule launches it.
		case status.Update == pod.UpdateRetrying && (current == nil || record.Next != nil || isNewRun):
			return false, fmt.Errorf("%s (Berth keeps retrying)", status.Message)
		case status.Update == pod.UpdateRejected && (current == nil || current.IsSuspended() && !record.IsScheduled()),
			status.Update == pod.UpdateFailed && isNewRun,
			status.Reason == pod.ReasonDependencyFailed && (current == nil || current.Phase == lifecycle.PhasePending || current.Spec.Job):
			return false, errors.New(status.Message)
		}
		return false, nil
	})
}

// Refresh resolves the tags of a pod's latest manifest again, and returns when that has begun. A new digest is an update.
func (r *Reconciler) Refresh(ctx context.Context, name pod.Name) error {
	return r.editRecord(ctx, name, lifecycle.Record.RequestRefresh)
}

// Wait returns a pod's exit code when it has completed and no newer revision is pending.
func (r *Reconciler) Wait(ctx context.Context, name pod.Name) (exitCode int, err error) {
	// An empty command forces a reconcile, so that the result reflects the present intent.
	if err := r.submitCommand(ctx, name, func(record lifecycle.Record) lifecycle.Record { return record }); err != nil {
		return 0, err
	}
	err = r.waitUntil(ctx, name, func(snapshot PodSnapshot) (bool, error) {
		current, status := snapshot.Record.Current, snapshot.Status
		switch {
		case status.Update == pod.UpdateRejected && (current == nil || current.IsSuspended() || current.Result != nil):
			return false, fmt.Errorf("rejected: %s", status.Message)
		case status.Reason == pod.ReasonDependencyFailed:
			return false, errors.New(status.Message)
		case snapshot.Record.IsCompleted():
			exitCode = current.Result.ExitCode
			return true, nil
		case status.Phase == pod.PhaseStopped:
			return false, errors.New("stopped by `berth stop`")
		}
		return false, nil
	})
	return exitCode, err
}
