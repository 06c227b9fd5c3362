package supervisor

import "berth/internal/api/supervisorapi"

// isValidTransition is the transition table of a task.
func isValidTransition(from, to supervisorapi.TaskPhase) bool {
	switch to {
	case supervisorapi.TaskIdle:
		return from == supervisorapi.TaskBackoff
	case supervisorapi.TaskCreating:
		// Except from TaskIdle, the attempt is created again because it was interrupted or died before its code ran.
		return from == supervisorapi.TaskIdle || hasAttempt(from) && from != supervisorapi.TaskRunning
	case supervisorapi.TaskCreated:
		return from == supervisorapi.TaskCreating
	case supervisorapi.TaskStarting:
		return from == supervisorapi.TaskCreated
	case supervisorapi.TaskRunning:
		// From TaskIdle and TaskCreated, the task accepts a transferred process.
		return from == supervisorapi.TaskStarting || from == supervisorapi.TaskIdle || from == supervisorapi.TaskCreated
	case supervisorapi.TaskBackoff:
		return from == supervisorapi.TaskCreating || from == supervisorapi.TaskStarting || from == supervisorapi.TaskRunning
	case supervisorapi.TaskDone:
		return from != supervisorapi.TaskDone
	default:
		return false
	}
}

// transitionTo is the only function that changes a task's phase. Call it inside updateStatus. An invalid transition is
// logged and still applied: its step has already happened, and rejecting it would make runStateMachine repeat the step.
func (t *task) transitionTo(status *supervisorapi.TaskStatus, next supervisorapi.TaskPhase) {
	if !isValidTransition(status.Phase, next) {
		t.logger.Error("invalid task phase transition", "from", status.Phase, "to", next)
	}
	status.Phase = next
}

// storePhase performs a transition that changes no other field of the status.
func (t *task) storePhase(next supervisorapi.TaskPhase) {
	t.updateStatus(func(status *supervisorapi.TaskStatus) { t.transitionTo(status, next) })
}

// hasAttempt reports whether a task in phase owns the cgroup and the container that its AttemptID names.
func hasAttempt(phase supervisorapi.TaskPhase) bool {
	return phase != supervisorapi.TaskIdle && phase != supervisorapi.TaskBackoff && phase != supervisorapi.TaskDone
}

func isDone(status *supervisorapi.TaskStatus) bool { return status.Phase == supervisorapi.TaskDone }

func isTerminating(status *supervisorapi.TaskStatus) bool { return status.Termination != nil }

func isRunningAttempt(status *supervisorapi.TaskStatus, attemptID string) bool {
	return status.Phase == supervisorapi.TaskRunning && status.AttemptID == attemptID
}
