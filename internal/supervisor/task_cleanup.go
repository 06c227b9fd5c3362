package supervisor

import (
	"errors"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/supervisor/driver"
)

// attemptRemovalDelay lets a restart, or the start of the next revision, use the CPU before the cleanup does.
const attemptRemovalDelay = 50 * time.Millisecond

func getAttempt(status supervisorapi.TaskStatus) driver.Attempt {
	return driver.Attempt{ID: status.AttemptID, Number: status.Attempt}
}

// discardAttempt removes the attempt in status, which has not run any of the task's code.
func (t *task) discardAttempt(status supervisorapi.TaskStatus) {
	if t.mainProcess != nil {
		t.mainProcess.Kill()
		t.waitForKilledProcess()
		t.releaseProcess()
	}
	if status.Phase == supervisorapi.TaskCreating || status.Phase == supervisorapi.TaskCreated {
		t.removeAttempt(getAttempt(status))
	}
}

func (t *task) releaseProcess() {
	if t.mainProcess != nil {
		t.mainProcess.Release()
		t.mainProcess = nil
	}
}

func (t *task) removeAttemptAfterDelay(attempt driver.Attempt) {
	t.goroutines.Go(func() {
		time.Sleep(attemptRemovalDelay)
		t.removeAttempt(attempt)
	})
}

// removeAttempt removes attempt. If that fails, releaseResources tries again.
func (t *task) removeAttempt(attempt driver.Attempt) {
	err := t.driver.Remove(attempt)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		delete(t.failedRemovals, attempt)
		return
	}
	t.logger.Warn("failed to remove attempt; retrying when the run is removed", "attempt_id", attempt.ID, "error", err)
	t.failedRemovals[attempt] = true
}

// releaseResources removes the task's remaining attempts and closes its output. The task's goroutines must have returned.
func (t *task) releaseResources() error {
	t.discardAttempt(t.getStatus())
	t.driver.CloseOutput()
	var errs []error
	for attempt := range t.failedRemovals {
		errs = append(errs, t.driver.Remove(attempt))
	}
	return errors.Join(errs...)
}
