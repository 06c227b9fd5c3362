package supervisor

import (
	"cmp"
	"fmt"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/supervisor/stdio"
)

// transferProcess reassigns the running process of source to a task in a newer run of the same pod. It returns false if no
// task accepts the process. See supervisorapi.TransferPolicy.
func (s *server) transferProcess(source *task, status supervisorapi.TaskStatus) bool {
	if source.spec.TransferPolicy == nil || !status.IsStopping() || status.Termination.SignalSent {
		return false
	}
	s.transferMu.Lock()
	defer s.transferMu.Unlock()
	sourceRunID := source.runSpec.RunID
	for _, candidate := range s.listRuns() {
		isNewerRun := candidate.spec.RunID.Pod == sourceRunID.Pod && candidate.spec.RunID.RunNumber > sourceRunID.RunNumber
		if isNewerRun && candidate.acceptProcess(source, status) {
			// After a crash here, both tasks list the process. Recovery repeats the transfer, and acceptProcess is idempotent.
			source.detachProcess()
			return true
		}
	}
	return false
}

// acceptProcess gives the running attempt of source to the first task of r that can take it, and reports whether one did.
func (r *run) acceptProcess(source *task, sourceStatus supervisorapi.TaskStatus) bool {
	for _, successor := range r.tasks {
		if !successor.spec.TransferPolicy.AcceptsFrom(source.spec.TransferPolicy) {
			continue
		}
		if successor.getStatus().AttemptID == sourceStatus.AttemptID {
			return true
		}
		if !r.removeMu.TryLock() {
			continue
		}
		attached := successor.attachProcess(source, sourceStatus)
		r.removeMu.Unlock()
		if attached {
			return true
		}
	}
	return false
}

// attachProcess replaces the task's unstarted attempt, if it has one, with the running attempt of source.
func (t *task) attachProcess(source *task, sourceStatus supervisorapi.TaskStatus) (attached bool) {
	previous := t.state.getStatus()
	if !t.isWaitingForStart(&previous) {
		return false
	}
	err := stdio.LinkFIFOs(source.fifoPathPrefix, t.fifoPathPrefix)
	if err == nil {
		err = t.driver.ReattachOutput(sourceStatus.AttemptID, source.mainProcess)
	}
	if err != nil {
		t.writeNotice(fmt.Sprintf("%s restarts because its running process could not be transferred: %v", t.spec.Name, err))
		return false
	}
	t.state.updateStatus(func(runStatus *supervisorapi.RunStatus) {
		attached = t.isWaitingForStart(runStatus) // the run may have been started or stopped since the first check
		if !attached {
			return
		}
		t.mainProcess = source.mainProcess
		status := &runStatus.Tasks[t.index]
		t.transitionTo(status, supervisorapi.TaskRunning)
		status.AttemptID = sourceStatus.AttemptID
		status.ProcessID = sourceStatus.ProcessID
		status.StartedAt = sourceStatus.StartedAt
		status.PostStartDone = true
		status.TransferredDigest = cmp.Or(sourceStatus.TransferredDigest, source.spec.TransferPolicy.Digest)
	})
	if replaced := previous.Tasks[t.index]; attached && replaced.Phase == supervisorapi.TaskCreated {
		t.removeAttempt(getAttempt(replaced))
	}
	return attached
}

func (t *task) isWaitingForStart(runStatus *supervisorapi.RunStatus) bool {
	phase := runStatus.Tasks[t.index].Phase
	return runStatus.Phase == pod.RunCreated && (phase == supervisorapi.TaskIdle || phase == supervisorapi.TaskCreated)
}

// detachProcess moves the task to TaskDone without an exit, after another task has taken its process.
func (t *task) detachProcess() {
	t.mainProcess = nil
	t.driver.CloseOutput()
	t.updateStatus(func(status *supervisorapi.TaskStatus) {
		t.transitionTo(status, supervisorapi.TaskDone)
		status.AttemptID = ""
		status.ProcessID = process.ID{}
		status.PostStartDone = false
	})
}
