package lifecycle

import (
	"time"

	"berth/internal/pod"
)

// Instance is a revision and the state of its run.
type Instance struct {
	Revision
	Phase   Phase
	Trigger Trigger
	// RunNumber is 0 in PhasePending and PhaseSuspended.
	RunNumber int
	// MayOverlap is set if the run may start before earlier runs have stopped.
	MayOverlap bool
	// WaitsForCurrent is set on a Next that must not replace a restored Current before that is ready or has failed.
	WaitsForCurrent bool
	// HealthCheckGates is set if the revision's HealthChecks act as readiness probes. Otherwise a failure is a warning.
	HealthCheckGates bool

	LaunchedAt          time.Time
	PostLaunchHooksDone bool
	// HooksDeferred is set if the post-launch hooks failed during a host fault, and must run again after it.
	HooksDeferred bool
	HasBeenReady  bool
	// WaitsForTraffic is set while a replaced run may hold the clients' connections. ServingSince is the last time at which
	// traffic moved to this run from another one.
	WaitsForTraffic bool
	ServingSince    time.Time
	// ReadyDeadlineElapsed is the part of the ready deadline that had elapsed at ElapsedUpdatedAt.
	ReadyDeadlineElapsed time.Duration
	ElapsedUpdatedAt     time.Time
	// DeadlinePaused is set if the time since ElapsedUpdatedAt does not count.
	DeadlinePaused bool

	// LastFailureAt is the time of the last RunFailure that has been handled. LastFailureExcused is set if the host had a fault.
	LastFailureAt      time.Time
	LastFailureExcused bool
	// RetryUntil is set by a crash before the run was ever ready. Until then, such a crash does not fail the run.
	RetryUntil time.Time
	Burst      FailureBurst

	// Failure is set on entry to PhaseFailed, and cleared if the run is later proven or succeeds.
	Failure Failure
	// Result is set in PhaseCompleted.
	Result *RunResult
	// ProvenBeforeCompletion is set if PhaseCompleted was entered from PhaseProven.
	ProvenBeforeCompletion bool
}

// Trigger is the cause of an instance's run.
type Trigger int

const (
	// TriggerUpdate is a new revision, a reboot or `berth start`.
	TriggerUpdate Trigger = iota
	// TriggerRestart is an explicit restart, the only trigger that may interrupt a running job.
	TriggerRestart
	// TriggerRecovery is a rollback or the repair of a lost run. The run uses the revision's cached secrets.
	TriggerRecovery
)

// Failure describes why a run or an operation failed. The zero value means no failure.
type Failure struct {
	Reason  pod.Reason
	Message string
}

// FailureBurst holds the failures of a proven run that closely follow another one. If the run becomes ready next, a
// dependency has restarted, and they do not count against the rollback window. Its JSON form is stored.
type FailureBurst struct {
	Until       time.Time `json:"until"`
	RepeatCount int       `json:"repeats,omitempty"`
}

// RunResult is the outcome of a run that exited without a stop request. Its JSON form is stored.
type RunResult struct {
	Succeeded bool `json:"succeeded"`
	// ProcessStarted is false if no process of the run ever started.
	ProcessStarted bool                  `json:"ran"`
	ExitCode       int                   `json:"exitCode"`
	Message        string                `json:"cause,omitempty"`
	Containers     []pod.ContainerStatus `json:"containers,omitempty"`
}

// IsSuspended reports whether the instance has no run because of a reboot or a stop request.
func (i *Instance) IsSuspended() bool { return i.Phase == PhaseSuspended }

// IsRunProven reports whether the instance's run is proven. Revision.IsProven also counts earlier runs.
func (i *Instance) IsRunProven() bool { return i.Phase == PhaseProven }

// IsRecovery reports whether the run restores a revision that ran before, with its cached secrets.
func (i *Instance) IsRecovery() bool { return i.Trigger == TriggerRecovery }

// isActive reports whether the instance should have a run on the host. i may be nil.
func (i *Instance) isActive() bool {
	return i != nil && (i.Phase == PhaseProvisioning || i.isLaunched())
}

// isLaunched reports whether the run has been launched and has not completed. i may be nil.
func (i *Instance) isLaunched() bool {
	return i != nil && (i.isUnderEvaluation() || i.Phase == PhaseProven || i.Phase == PhaseFailed)
}

// isUnderEvaluation reports whether the run has been launched and has neither failed nor been proven.
func (i *Instance) isUnderEvaluation() bool {
	return i.Phase == PhaseStarting || i.Phase == PhaseStabilizing || i.Phase == PhaseTakingOver
}

// resetReadyDeadline sets the elapsed time to zero until the deadline is checked again.
func (i *Instance) resetReadyDeadline() {
	i.ReadyDeadlineElapsed = 0
	i.DeadlinePaused = true
}
