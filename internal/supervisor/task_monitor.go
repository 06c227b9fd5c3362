package supervisor

import (
	"context"
	"syscall"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/pod"
)

// exitCodeKilled is the exit code after SIGKILL, which is the OOM killer's signal. A shell exits with it when its command is killed.
const exitCodeKilled = 137

// monitorProcess handles TaskRunning. It runs the postStart handler, carries out a Termination if one is requested, and
// returns when the process has exited or has been transferred.
func (t *task) monitorProcess(status supervisorapi.TaskStatus) {
	mainProcess := t.mainProcess
	processCtx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-mainProcess.Done():
			cancel()
		case <-processCtx.Done():
		}
	}()
	if !status.PostStartDone {
		t.runPostStart(processCtx, status.AttemptID)
	}
	if terminating := t.waitUntil(processCtx, isTerminating); processCtx.Err() == nil {
		if t.transferProcess(t, terminating) {
			return
		}
		t.terminateProcess(processCtx, terminating)
	}

	exitStatus := t.waitForKilledProcess()
	oomKillCount := t.driver.KillRemaining(status.AttemptID, mainProcess)
	exit := classifyExit(exitStatus, t.getStatus().Termination, oomKillCount > 0)
	exit.OOMKillCount = oomKillCount
	exit.StartedAt = status.StartedAt
	t.startExitHook(exitStatus)
	t.recordExit(exit)
}

// waitForKilledProcess waits for the main process, which has exited or has been killed. A killed process that is blocked on a hung
// filesystem runs no more code, so after process.KillTimeout it counts as exited.
func (t *task) waitForKilledProcess() process.ExitStatus {
	select {
	case <-t.mainProcess.Done():
		return t.mainProcess.Wait()
	case <-time.After(process.KillTimeout):
		t.writeNotice("the process was killed and has not exited; it may be blocked on a mount that does not respond")
		return process.ExitStatus{Code: exitCodeKilled, Signal: int(syscall.SIGKILL)}
	}
}

// classifyExit returns an Exit without its attempt number and times. termination is nil if the process exited by itself.
// oomKilled means that any process of the attempt was OOM-killed at any time, so it explains only a death from SIGKILL.
func classifyExit(status process.ExitStatus, termination *supervisorapi.Termination, oomKilled bool) supervisorapi.Exit {
	exit := supervisorapi.Exit{Code: status.Code, Reason: supervisorapi.ReasonError}
	if status.Lost {
		exit.Code = pod.ExitCodeLost
	}
	switch {
	case termination != nil && termination.Reason != "":
		exit.Reason = termination.Reason
		exit.Cause = termination.Cause
		exit.HostFault = termination.HostFault
	case termination != nil:
		exit.Reason = supervisorapi.ReasonStopped
	case oomKilled && (status.Code == exitCodeKilled || status.Lost):
		exit.Reason = supervisorapi.ReasonOOMKilled
	case status.Lost:
		exit.Reason = supervisorapi.ReasonExitCodeLost
	case status.Code == 0:
		exit.Reason = supervisorapi.ReasonCompleted
	}
	return exit
}

// runPostStart runs the postStart handler until it returns, the process exits or a Termination is requested.
func (t *task) runPostStart(processCtx context.Context, attemptID string) {
	defer t.faults.startHeartbeat()()
	ctx, cancel := context.WithCancel(processCtx)
	defer cancel()
	go func() {
		t.waitUntil(ctx, isTerminating)
		cancel()
	}()
	if err := t.runLifecycleHandler(ctx, attemptID, *t.spec.PostStart); err != nil {
		if ctx.Err() != nil {
			return
		}
		message := "postStart: " + err.Error()
		if !t.spec.IgnorePostStartFailure {
			t.failAttempt(attemptID, supervisorapi.Termination{Reason: supervisorapi.ReasonPostStartFailed, Cause: message}, 0)
			return
		}
		t.writeNotice(message)
	}
	t.updateStatus(func(status *supervisorapi.TaskStatus) { status.PostStartDone = true })
}
