package supervisor

import (
	"cmp"
	"errors"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/supervisor/driver"
)

// createFirstAttempt creates an attempt before the task is scheduled. It records a driver.StartError as an exit of the
// task, and returns any other error.
func (t *task) createFirstAttempt() error {
	status := t.getStatus()
	if status.Phase != supervisorapi.TaskIdle && status.Phase != supervisorapi.TaskCreating {
		return nil
	}
	err := t.createAttempt(status)
	if isStartError(err) {
		t.recordStartFailure(err)
		return nil
	}
	return err
}

// createAttempt moves the task through TaskCreating to TaskCreated. It first discards any attempt that previous has.
func (t *task) createAttempt(previous supervisorapi.TaskStatus) error {
	if previous.Phase != supervisorapi.TaskIdle {
		t.discardAttempt(previous)
	}
	attempt := driver.Attempt{ID: supervisorapi.FormatAttemptID(t.runSpec.RunID, t.spec.Name, previous.Attempt), Number: previous.Attempt}
	t.updateStatus(func(status *supervisorapi.TaskStatus) {
		t.transitionTo(status, supervisorapi.TaskCreating)
		status.AttemptID = attempt.ID
		status.ProcessID = process.ID{}
	})
	if !t.spec.Kind.IsScript() {
		t.containerLog.SetAttempt(attempt.Number)
	}
	t.diskFaultAtCreation = t.faults.describeDiskFault()
	if t.diskFaultAtCreation != "" {
		t.faults.releaseDiskReserve()
		attempt.UseMemoryLayer = previous.LastExit != nil && previous.LastExit.Transient
	}
	if image := t.spec.Image; attempt.UseMemoryLayer && image != nil && !image.PreserveWritableLayer {
		t.writeNotice(t.diskFaultAtCreation + "; the writable layer is in memory until the next restart")
	}
	created, err := t.driver.Create(attempt)
	if err != nil {
		return err
	}
	t.mainProcess = created
	t.updateStatus(func(status *supervisorapi.TaskStatus) {
		t.transitionTo(status, supervisorapi.TaskCreated)
		if created != nil {
			status.ProcessID = created.ID()
		}
	})
	return nil
}

// startAttempt moves the task from TaskCreated through TaskStarting to TaskRunning.
func (t *task) startAttempt(status supervisorapi.TaskStatus) {
	t.storePhase(supervisorapi.TaskStarting)
	started, err := t.driver.Start(status.AttemptID, t.mainProcess)
	if err != nil {
		t.recordStartFailure(err)
		return
	}
	t.mainProcess = started
	t.markRunning()
}

// recoverStart continues a start during which an earlier supervisor died.
func (t *task) recoverStart(status supervisorapi.TaskStatus) {
	t.mainProcess = t.driver.RecoverStart(status.AttemptID, t.mainProcess)
	switch {
	case t.mainProcess != nil:
		t.markRunning()
	case t.spec.AtMostOnce:
		t.recordExit(supervisorapi.Exit{StartedAt: t.clock.Now(), Code: pod.ExitCodeLost, Reason: supervisorapi.ReasonExitCodeLost})
	default:
		t.storePhase(supervisorapi.TaskCreating)
	}
}

func (t *task) markRunning() {
	t.updateStatus(func(status *supervisorapi.TaskStatus) {
		t.transitionTo(status, supervisorapi.TaskRunning)
		status.ProcessID = t.mainProcess.ID()
		status.StartedAt = t.clock.Now()
		status.PostStartDone = t.spec.PostStart == nil
	})
}

// markStartupPassed sets StartupProbePassed, if attemptID is still running.
func (t *task) markStartupPassed(attemptID string) {
	t.updateStatus(func(status *supervisorapi.TaskStatus) {
		if isRunningAttempt(status, attemptID) {
			status.StartupProbePassed = true
		}
	})
}

func (t *task) recordStartFailure(err error) {
	reason := supervisorapi.ReasonSetupError
	if isStartError(err) {
		reason = supervisorapi.ReasonStartError
	}
	exit := supervisorapi.Exit{Code: supervisorapi.ExitCodeStartError, Reason: reason, Cause: err.Error()}
	diskFault := cmp.Or(t.faults.describeDiskFault(), t.diskFaultAtCreation)
	exit.Transient = diskFault != "" || isResourceError(err)
	if exit.Transient || isCausedByHost(err) {
		exit.HostFault = cmp.Or(diskFault, setupFault)
	}
	t.recordExit(exit)
}

func isStartError(err error) bool {
	_, ok := errors.AsType[*driver.StartError](err)
	return ok
}
