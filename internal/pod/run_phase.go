package pod

// RunPhase is the lifecycle phase of a run, as observed on the host.
type RunPhase int

// The run phases. The supervisor stores and transmits these numbers, so they must not change.
const (
	// RunProvisioning means that the run has files, mounts or a network, but the supervisor has not created all of it.
	RunProvisioning RunPhase = 0
	// RunCreated means that the first containers exist and have not been started.
	RunCreated  RunPhase = 1
	RunStarted  RunPhase = 2
	RunStopping RunPhase = 3
	// RunStopped means that all processes have exited after a stop request.
	RunStopped RunPhase = 4
	// RunFinished means that all processes have exited without a stop request.
	RunFinished RunPhase = 5
)

// IsAlive reports whether a run in this phase has, or will have, running processes.
func (p RunPhase) IsAlive() bool { return p == RunStarted || p == RunStopping }

// ExitCodeLost is the exit code reported for a process that exited while no supervisor could reap it.
const ExitCodeLost = 255
