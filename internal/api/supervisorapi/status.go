package supervisorapi

import (
	"fmt"
	"slices"
	"time"

	"berth/internal/platform/process"
	"berth/internal/pod"
)

// MaxRecentFailures limits the length of TaskStatus.RecentFailures.
const MaxRecentFailures = 8

// RunStatus is the state of a run. The supervisor stores it and sends it to the agent after each change. All its times are
// on the steady clock.
type RunStatus struct {
	RunID     pod.RunID    `json:"run"`
	Phase     pod.RunPhase `json:"stage"`
	StartedAt time.Time    `json:"began,omitzero"`
	// StopDeadline is the end of the grace period of a requested stop.
	StopDeadline time.Time `json:"stopBy,omitzero"`
	// DeadlineExceeded is set if the run was stopped because it exceeded RunSpec.MaxRuntime.
	DeadlineExceeded bool `json:"overran,omitempty"`
	// PendingStart is set while the supervisor must have the run started and routed if no agent is connected.
	PendingStart bool `json:"pendingStart,omitempty"`
	// Tasks are in the order of RunSpec.Tasks.
	Tasks []TaskStatus `json:"tasks"`
}

// Clone returns a copy with its own Tasks. What a TaskStatus references is immutable, and is shared.
func (s RunStatus) Clone() RunStatus {
	s.Tasks = slices.Clone(s.Tasks)
	return s
}

// BackfillRecentFailures derives RecentFailures from FirstFailure and LastExit, for a supervisor that predates the field.
func (s *RunStatus) BackfillRecentFailures() {
	for i := range s.Tasks {
		task := &s.Tasks[i]
		if task.FirstFailure == nil || len(task.RecentFailures) > 0 {
			continue
		}
		task.RecentFailures = []Exit{*task.FirstFailure}
		last := task.LastExit
		if last != nil && last.Attempt > task.FirstFailure.Attempt && last.Reason != ReasonStopped && !task.HasSucceeded() {
			task.RecentFailures = append(task.RecentFailures, *last)
		}
	}
}

// FindDueStart returns the run, among all runs of one pod, that has PendingStart and waits for no other run to exit.
func FindDueStart(podRuns []RunStatus) (due RunStatus, found bool) {
	for _, run := range podRuns {
		switch {
		case run.PendingStart && (run.Phase == pod.RunCreated || run.Phase == pod.RunStarted):
			due = run
			found = true
		case run.Phase.IsAlive():
			return RunStatus{}, false
		}
	}
	return due, found
}

// TaskStatus is the state of a task.
type TaskStatus struct {
	Name      string   `json:"name"`
	Container string   `json:"container"`
	Kind      TaskKind `json:"kind"`
	// Scheduled is set once the start order, or a stop, has reached the task.
	Scheduled bool      `json:"begun,omitempty"`
	Phase     TaskPhase `json:"phase"`
	// Attempt is the number of restarts.
	Attempt int `json:"attempt,omitempty"`
	// AttemptID names the cgroup and the container of the current attempt.
	AttemptID string     `json:"id,omitempty"`
	ProcessID process.ID `json:"process,omitzero"`
	// StartedAt is the start time of the latest attempt that started.
	StartedAt time.Time `json:"started,omitzero"`
	// TransferredDigest is set while the process is one that an earlier run started. It is the TransferPolicy.Digest of the
	// task that started it.
	TransferredDigest string `json:"inherited,omitempty"`
	// PostStartDone is set while the process runs and has no pending postStart handler.
	PostStartDone      bool `json:"up,omitempty"`
	StartupProbePassed bool `json:"vouched,omitempty"`
	// Termination is set once the supervisor has decided to stop the attempt.
	Termination *Termination `json:"ending,omitempty"`

	LastExit     *Exit `json:"last,omitempty"`
	FirstFailure *Exit `json:"firstFailure,omitempty"`
	// RecentFailures lists the last exits of the kind that FirstFailure records, oldest first.
	RecentFailures []Exit `json:"recentFailures,omitempty"`
	// ConsecutiveFailures counts the restarts since the backoff was last reset.
	ConsecutiveFailures int `json:"streak,omitempty"`
	// TransientFailureCount is the number of attempts whose Exit was Transient. They do not count toward MaxRestarts.
	TransientFailureCount int `json:"transientCount,omitempty"`
	// OOMKillCount is the sum of Exit.OOMKillCount over the attempts that have ended.
	OOMKillCount int64 `json:"oomKills,omitempty"`
	// RetryAt is the end of TaskBackoff.
	RetryAt time.Time `json:"retryAt,omitzero"`
}

// HasStarted reports whether any attempt of the task has started.
func (s *TaskStatus) HasStarted() bool { return !s.StartedAt.IsZero() }

// HasSucceeded reports whether the task exited with code 0 and will not restart.
func (s *TaskStatus) HasSucceeded() bool {
	return s.Phase == TaskDone && s.LastExit != nil && s.LastExit.Reason == ReasonCompleted
}

// IsStopping reports whether the task is being stopped with its run. No restart follows such a stop.
func (s *TaskStatus) IsStopping() bool { return s.Termination != nil && s.Termination.Reason == "" }

// TaskPhase is the state of a task's current attempt. The supervisor stores a phase before it performs the phase's step.
type TaskPhase string

// The task phases, in their usual order.
const (
	// TaskIdle means that the attempt has no resources yet.
	TaskIdle TaskPhase = "idle"
	// TaskCreating means that the cgroup, bundle or container may exist in part.
	TaskCreating TaskPhase = "creating"
	// TaskCreated means that the attempt is ready to start, and that none of the task's code has run.
	TaskCreated TaskPhase = "created"
	// TaskStarting means that the task's code may have begun to run.
	TaskStarting TaskPhase = "starting"
	// TaskRunning means that the process has started, and that its exit has not been recorded.
	TaskRunning TaskPhase = "running"
	// TaskBackoff means that the attempt has ended. The next one begins in TaskIdle at RetryAt.
	TaskBackoff TaskPhase = "backoff"
	// TaskDone means that there will be no further attempt.
	TaskDone TaskPhase = "done"
)

// Termination is the decision to stop the process of a task.
type Termination struct {
	// Deadline is the time of SIGKILL.
	Deadline time.Time `json:"by"`
	// Reason and Cause are set if the attempt is stopped as a failure, and empty if it is stopped with its run.
	Reason     ExitReason `json:"reason,omitempty"`
	Cause      string     `json:"cause,omitempty"`
	SignalSent bool       `json:"signalled,omitempty"` //nolint:misspell // The key is part of the stored format.
	// HostFault describes the fault that the host had when the attempt was found to have failed, if any.
	HostFault string `json:"hostFault,omitempty"`
}

// Exit is the result of one attempt.
type Exit struct {
	Attempt int `json:"attempt"`
	// StartedAt is zero if the process never started.
	StartedAt  time.Time  `json:"started,omitzero"`
	FinishedAt time.Time  `json:"finished"`
	Code       int        `json:"code"`
	Reason     ExitReason `json:"reason"`
	// Cause is the error message that belongs to Reason, if there is one.
	Cause string `json:"cause,omitempty"`
	// HostFault describes the fault that the host had at the exit, such as a full disk. It is empty if there was none.
	HostFault string `json:"hostFault,omitempty"`
	// Transient is set if the attempt could not start because the host lacked a resource. It is retried under any restart policy.
	Transient bool `json:"transient,omitempty"`
	// OOMKillCount is the number of the attempt's processes that the kernel killed for lack of memory.
	OOMKillCount int64 `json:"oomKills,omitempty"`
}

// ExitReason is a stable code for the cause of an exit.
type ExitReason string

// The exit reasons. The task's own settings cause ReasonStartError, and the host causes ReasonSetupError.
const (
	ReasonCompleted       ExitReason = "Completed"
	ReasonError           ExitReason = "Error"
	ReasonOOMKilled       ExitReason = "OOMKilled"
	ReasonStartError      ExitReason = "StartError"
	ReasonSetupError      ExitReason = "SetupError"
	ReasonPostStartFailed ExitReason = "PostStartFailed"
	ReasonUnhealthy       ExitReason = "Unhealthy"
	ReasonStopped         ExitReason = "Stopped"
	ReasonExitCodeLost    ExitReason = "ExitCodeLost"
)

// ExitCodeStartError is the exit code of a process that could not be started, as in Kubernetes.
const ExitCodeStartError = 128

// String returns the predicate of a sentence whose subject is the container's name.
func (e *Exit) String() string {
	switch e.Reason {
	case ReasonOOMKilled:
		return fmt.Sprintf("was OOM-killed (exit code %d): it ran out of memory", e.Code)
	case ReasonStartError, ReasonSetupError:
		return "could not start: " + e.Cause
	case ReasonPostStartFailed, ReasonUnhealthy:
		return "was stopped: " + e.Cause
	case ReasonExitCodeLost:
		return "ended, and its exit code is lost"
	default:
		return fmt.Sprintf("exited with exit code %d", e.Code)
	}
}
