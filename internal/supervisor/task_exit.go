package supervisor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/platform/retry"
	"berth/internal/pod"
)

// The first restart is immediate. The second waits initialRestartDelay, and the delay then doubles up to maxRestartDelay.
const (
	initialRestartDelay = 100 * time.Millisecond
	maxRestartDelay     = time.Minute
	// backoffResetAfter is the time that an attempt must run for the next restart to be immediate.
	backoffResetAfter = 10 * time.Second
)

// recordExit stores the end of the current attempt, and moves the task to TaskBackoff or TaskDone. It sets exit.Attempt and
// exit.FinishedAt, and exit.HostFault if that is empty. The attempt is removed in the background.
func (t *task) recordExit(exit supervisorapi.Exit) {
	t.driver.FlushOutput()
	attempt := getAttempt(t.getStatus())
	exit.Attempt = attempt.Number
	exit.FinishedAt = t.clock.Now()
	if exit.HostFault == "" && exit.Reason != supervisorapi.ReasonStopped {
		exit.HostFault = t.faults.describeFault(exit.StartedAt)
	}
	if exit.StartedAt.IsZero() || exit.Reason == supervisorapi.ReasonError && t.spec.Kind != supervisorapi.KindMain {
		t.writeExitNotice(exit)
	}
	t.updateStatus(func(status *supervisorapi.TaskStatus) { t.applyExit(status, &exit) })
	if t.mainProcess != nil {
		t.mainProcess.Kill() // still alive if it was created and its start failed
	}
	t.releaseProcess()
	t.removeAttemptAfterDelay(attempt)
}

func (t *task) writeExitNotice(exit supervisorapi.Exit) {
	if t.spec.Name == t.spec.Container {
		t.writeNotice(exit.String())
	} else {
		t.writeNotice(t.spec.Name + " " + exit.String())
	}
}

func (t *task) applyExit(status *supervisorapi.TaskStatus, exit *supervisorapi.Exit) {
	status.OOMKillCount += exit.OOMKillCount
	if exit.Transient {
		status.TransientFailureCount++
	}
	willRestart := !status.IsStopping() && shouldRestart(t.spec, exit, exit.Attempt-status.TransientFailureCount)
	// Exit code 0 is a failure if the task is meant to keep running. A transferred process belongs to an earlier revision, so
	// its exit is not a failure of this one.
	isFailure := exit.Reason != supervisorapi.ReasonStopped && (willRestart || exit.Reason != supervisorapi.ReasonCompleted)
	if isFailure && status.TransferredDigest == "" {
		recordFailure(status, exit)
	}
	if !exit.StartedAt.IsZero() {
		status.StartedAt = exit.StartedAt
		if exit.FinishedAt.Sub(exit.StartedAt) >= backoffResetAfter {
			status.ConsecutiveFailures = 0
		}
	}
	status.LastExit = exit
	status.ProcessID = process.ID{}
	status.PostStartDone = false
	status.StartupProbePassed = false
	status.TransferredDigest = ""
	if !willRestart {
		t.transitionTo(status, supervisorapi.TaskDone)
		return
	}
	t.transitionTo(status, supervisorapi.TaskBackoff)
	status.Termination = nil
	status.RetryAt = exit.FinishedAt.Add(retry.ComputeDelay(initialRestartDelay, maxRestartDelay, status.ConsecutiveFailures))
	status.ConsecutiveFailures++
}

func recordFailure(status *supervisorapi.TaskStatus, exit *supervisorapi.Exit) {
	status.FirstFailure = cmp.Or(status.FirstFailure, exit)
	// Concat copies, because published statuses share the old slice.
	failures := slices.Concat(status.RecentFailures, []supervisorapi.Exit{*exit})
	status.RecentFailures = failures[max(len(failures)-supervisorapi.MaxRecentFailures, 0):]
}

// shouldRestart applies the restart policy of spec to exit, which follows restartCount restarts.
func shouldRestart(spec *supervisorapi.TaskSpec, exit *supervisorapi.Exit, restartCount int) bool {
	switch {
	case exit.Transient && !spec.Kind.IsScript():
		return true
	case spec.MaxRestarts != nil && restartCount >= *spec.MaxRestarts:
		return false
	case spec.AtMostOnce && exit.Reason == supervisorapi.ReasonExitCodeLost:
		return false
	case spec.RestartPolicy == pod.RestartOnFailure:
		return exit.Reason != supervisorapi.ReasonCompleted
	}
	return spec.RestartPolicy == pod.RestartAlways
}

// waitForBackoff moves the task to TaskIdle at status.RetryAt. It returns early, with no transition, if the task is stopped.
// If the last exit was during a disk fault, the end of that fault also ends the backoff.
func (t *task) waitForBackoff(status supervisorapi.TaskStatus) {
	ctx, cancel := t.clock.WithDeadline(context.Background(), status.RetryAt)
	defer cancel()
	if status.LastExit != nil && status.LastExit.HostFault != "" && t.faults.describeDiskFault() != "" {
		go func() {
			defer cancel()
			t.faults.waitForDiskRecovery(ctx)
		}()
	}
	if latest := t.waitUntil(ctx, (*supervisorapi.TaskStatus).IsStopping); latest.IsStopping() {
		return
	}
	t.updateStatus(func(status *supervisorapi.TaskStatus) {
		t.transitionTo(status, supervisorapi.TaskIdle)
		status.Attempt++
	})
}
