package lifecycle

import (
	"time"

	"berth/internal/pod"
)

// Observation is the observed state of one pod and its host.
type Observation struct {
	// Now, and every other time in an Observation or a Record, is on the steady clock, which a step of the wall clock does
	// not move.
	Now time.Time
	// WallClockOffset is the wall-clock time minus Now. It is used only for the times of history entries.
	WallClockOffset time.Duration
	BootID          string
	Machine         MachineIdentity
	// ProbingSince is when the agent last began to probe: at its start, or after it was paused.
	ProbingSince time.Time
	// HostFault describes a present fault of the host, such as a full disk or a supervisor that does not respond. It is
	// empty if there is none.
	HostFault string
	// SourceTimeoutElapsed is set once the timeout for the sources' first snapshots has elapsed.
	SourceTimeoutElapsed bool
	FreeMemoryBytes      int64
	// DrainDuration is how long the health endpoint fails before a ready run is stopped. Zero disables the delay.
	DrainDuration time.Duration

	// Runs has every run that still has a resource on the host, by run number.
	Runs map[int]RunState
	// Operations has the status of the operations that earlier plans requested.
	Operations map[Operation]OperationStatus
	// FindBlocker returns what a new run of spec must wait for. If it is nil, no run waits.
	FindBlocker func(spec *pod.Spec) (Blocker, bool)
	// Peers is consulted only for dependencies, one-shots and deletions. If it is nil, nothing waits for another pod's state.
	Peers Peers
	// DesiredSpec is Intent.Spec. It is part of the observation because the status depends on it too.
	DesiredSpec *pod.Spec
}

// HasAliveRun reports whether any run has processes.
func (o Observation) HasAliveRun() bool { return o.hasAliveRunExcept(0) }

func (o Observation) hasAliveRunExcept(excludedRun int) bool {
	for runNumber, run := range o.Runs {
		if runNumber != excludedRun && run.Phase.IsAlive() {
			return true
		}
	}
	return false
}

// RunState is the aggregate state of a run's processes and probes.
type RunState struct {
	// ID is set for a run that the record references.
	ID    pod.RunID
	Phase pod.RunPhase
	Ready bool
	// ReadySince is set with Ready. It is the start of the period in which the run is known to have been continuously ready.
	ReadySince time.Time
	// NotReadyMessage explains why Ready is false.
	NotReadyMessage string
	// ProcessStarted is set once any process has started. LastStartedAt is the latest start time.
	ProcessStarted bool
	LastStartedAt  time.Time
	// Failures lists the most recent exits of the run's processes that were not requested and not final successes, oldest first.
	Failures []RunFailure
	// RestartDueAt is the earliest time at which a restart that has no process yet is or was due. It is zero if there is none.
	RestartDueAt time.Time
	// HealthCheck is the result of the images' HEALTHCHECKs. It affects Ready only if Instance.HealthCheckGates is set.
	HealthCheck HealthCheckState
	// HasConnections is set if clients have established connections to the run. It is measured only for the standby run.
	HasConnections bool
	// NeedsRecreate is set if containers cannot be restarted because files of the run were deleted.
	NeedsRecreate bool
	// FillsDisk is set if the disk is full, and the run's writable layers and emptyDirs are a main cause. It is measured only for
	// the run that Record.FindRunBlockingUpdate returns.
	FillsDisk   bool
	MemoryBytes int64
	Containers  []pod.ContainerStatus
	// Warnings are appended to the pod's status while the run is the current one.
	Warnings []string
	// Result is set in pod.RunFinished.
	Result *RunResult
}

// getLastFailure returns the most recent failure, or the zero value.
func (r RunState) getLastFailure() RunFailure {
	if len(r.Failures) == 0 {
		return RunFailure{}
	}
	return r.Failures[len(r.Failures)-1]
}

// isInBackoff reports whether no process has started since the most recent failure.
func (r RunState) isInBackoff() bool {
	return !r.Ready && len(r.Failures) > 0 && !r.LastStartedAt.After(r.getLastFailure().FinishedAt)
}

// RunFailure is one unexpected exit, or failed start, of a process.
type RunFailure struct {
	// StartedAt is zero if the process never started.
	StartedAt, FinishedAt time.Time
	Message               string
	// ExitedCleanly is set if the process exited with code 0 without being terminated.
	ExitedCleanly bool
	// HostFault describes the fault that the host had at FinishedAt, if any.
	HostFault string
}

// HealthCheckState is the combined result of a run's image HEALTHCHECKs.
type HealthCheckState int

const (
	// HealthCheckUnknown means that the run has no HEALTHCHECK, or that one has no result yet.
	HealthCheckUnknown HealthCheckState = iota
	// HealthCheckPassing means that every HEALTHCHECK passes.
	HealthCheckPassing
	// HealthCheckFailing means that a HEALTHCHECK has reached its retry limit.
	HealthCheckFailing
)

// Operation identifies a slow, asynchronous effect. It runs, with retries, for as long as each plan lists it.
type Operation struct {
	Kind OperationKind
	// PrepareKey is set for OpPrepare. RunNumber is set for an operation on a run.
	PrepareKey PrepareKey
	RunNumber  int
}

// OperationKind is the type of an Operation.
type OperationKind int

const (
	// OpPrepare downloads and verifies the content of the intent, and returns a Revision.
	OpPrepare OperationKind = iota
	// OpProvision performs every other step that can fail, and creates the containers without starting them.
	OpProvision
	// OpPostLaunch runs the hooks that follow a launch.
	OpPostLaunch
	// OpRelease removes the processes, network, mounts and files of a stopped run, in that order.
	OpRelease
	// OpFinalize deletes the files of a deleted pod that has no runs left.
	OpFinalize
)

// OperationStatus is the status of an Operation.
type OperationStatus struct {
	Done bool
	// Revision is the result of OpPrepare.
	Revision *Revision
	// Error is the message of the last failure. It remains set during a retry.
	Error string
	// Reason classifies Error. It may be empty.
	Reason pod.Reason
	// OutOfSpace is set if Error is a shortage of disk space or inodes.
	OutOfSpace bool
	// Rejected is set if the failure is permanent and the operation is not retried.
	Rejected bool
	// Progress describes the current step of the operation.
	Progress string
}
