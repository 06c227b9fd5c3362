package supervisor

import (
	"cmp"
	"context"
	"time"

	"berth/internal/api/supervisorapi"
)

// minKillDelay is the minimum time between the stop signal and SIGKILL when a preStop handler or the main tasks have used
// up the grace period.
const minKillDelay = 2 * time.Second

// extendKillDeadline returns deadline, but at least minKillDelay from now. A shorter grace period replaces minKillDelay.
func (t *task) extendKillDeadline(deadline time.Time) time.Time {
	if earliest := t.clock.Now().Add(min(minKillDelay, t.runSpec.StopGracePeriod)); deadline.Before(earliest) {
		return earliest
	}
	return deadline
}

// getKillDeadline returns the end of the task's own grace period if it has one, and otherwise runDeadline.
func (t *task) getKillDeadline(runDeadline time.Time) time.Time {
	if t.spec.StopGracePeriod != nil {
		return t.clock.Now().Add(*t.spec.StopGracePeriod)
	}
	return runDeadline
}

// failAttempt requests a graceful stop of attemptID as a failure, after which the restart policy applies. It has no effect
// if the attempt is not running or is already terminating. The host is examined now, because its fault may be gone by the
// time that the process exits. gracePeriod, unless zero, replaces the task's and the run's.
func (t *task) failAttempt(attemptID string, termination supervisorapi.Termination, gracePeriod time.Duration) {
	termination.HostFault = cmp.Or(termination.HostFault, t.faults.describeFault(t.getStatus().StartedAt))
	t.updateStatus(func(status *supervisorapi.TaskStatus) {
		if isRunningAttempt(status, attemptID) && !isTerminating(status) {
			termination.Deadline = t.getKillDeadline(t.clock.Now().Add(t.runSpec.StopGracePeriod))
			if gracePeriod > 0 {
				termination.Deadline = t.clock.Now().Add(gracePeriod)
			}
			status.Termination = &termination
		}
	})
}

// stopAndWait stops the task without a restart, and returns when it is in TaskDone. A termination that is already in
// progress keeps its deadline.
func (t *task) stopAndWait(runDeadline time.Time) {
	t.updateStatus(func(status *supervisorapi.TaskStatus) {
		if previous := status.Termination; previous != nil {
			status.Termination = &supervisorapi.Termination{Deadline: previous.Deadline, SignalSent: previous.SignalSent}
		} else {
			status.Termination = &supervisorapi.Termination{Deadline: t.getKillDeadline(runDeadline)}
		}
	})
	t.scheduleOnce()
	t.waitUntil(context.Background(), isDone)
}

// terminateProcess runs preStop and sends the stop signal, unless an earlier supervisor did. It then waits for the process
// to exit, and sends SIGKILL at the deadline.
func (t *task) terminateProcess(processCtx context.Context, status supervisorapi.TaskStatus) {
	deadline := status.Termination.Deadline
	if !status.Termination.SignalSent {
		if t.spec.PreStop != nil {
			t.runPreStop(processCtx, status.AttemptID, deadline)
			deadline = t.extendKillDeadline(deadline)
		}
		t.sendStopSignal(deadline)
	}
	shutdownCutoff := t.cutoffs.mainTasks
	if t.spec.Kind == supervisorapi.KindSidecar {
		shutdownCutoff = t.cutoffs.sidecars
	}
	select {
	case <-processCtx.Done():
	case <-shutdownCutoff.Done():
		t.mainProcess.Kill()
	case <-time.After(t.clock.Until(deadline)):
		t.mainProcess.Kill()
	}
}

func (t *task) runPreStop(processCtx context.Context, attemptID string, deadline time.Time) {
	ctx, cancel := t.clock.WithDeadline(processCtx, deadline)
	defer cancel()
	defer context.AfterFunc(t.cutoffs.handlers, cancel)()
	if err := t.runLifecycleHandler(ctx, attemptID, *t.spec.PreStop); err != nil && processCtx.Err() == nil {
		t.writeNotice("preStop: " + err.Error())
	}
}

// sendStopSignal signals the process, and stores that fact together with the final deadline.
func (t *task) sendStopSignal(deadline time.Time) {
	if err := t.mainProcess.Signal(t.spec.StopSignal); err != nil {
		t.writeNotice("stop signal: " + err.Error())
		_ = t.mainProcess.Signal("TERM") // if this fails too, SIGKILL follows at the deadline
	}
	t.updateStatus(func(status *supervisorapi.TaskStatus) {
		termination := *status.Termination // the original is shared with published statuses
		termination.Deadline = deadline
		termination.SignalSent = true
		status.Termination = &termination
	})
}
