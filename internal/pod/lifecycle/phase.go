package lifecycle

import (
	"fmt"
	"slices"
)

// state is the constraint for an enumeration with a transition table.
type state[S any] interface {
	comparable
	fmt.Stringer
	listSuccessors() []S
}

// applyTransition sets *current to next if the transition table allows it. A transition to the same state is a no-op.
// No other function changes a state.
func applyTransition[S state[S]](current *S, next S) error {
	if next != *current && !slices.Contains((*current).listSuccessors(), next) {
		return fmt.Errorf("invalid state transition %q to %q", *current, next)
	}
	*current = next
	return nil
}

// Phase is the state of an Instance.
type Phase int

const (
	// PhasePending means that the instance needs a run and has no run number yet.
	PhasePending Phase = iota
	// PhaseSuspended follows a reboot or a stop request. The instance gets a run only if no newer revision is about to. A
	// scheduled instance is also in this phase until its first run.
	PhaseSuspended
	// PhaseProvisioning means that the run is being created, or is waiting for an earlier run to stop.
	PhaseProvisioning
	// PhaseStarting means that the run has been launched and has never been ready.
	PhaseStarting
	// PhaseStabilizing means that the run has been ready and is not yet proven. A failure still causes a rollback.
	PhaseStabilizing
	// PhaseTakingOver means that the standby run was stopped while it had connections, so the run is not yet proven.
	PhaseTakingOver
	// PhaseProven means that the run has been ready, with traffic, for its minimum duration. Only the rules of the rollback
	// window still apply.
	PhaseProven
	// PhaseFailed means that the run has failed and was not rolled back. It follows its restart policy.
	PhaseFailed
	// PhaseCompleted means that all processes of the run have exited and none will be restarted.
	PhaseCompleted
)

func (p Phase) String() string {
	return [...]string{"Pending", "Suspended", "Provisioning", "Starting", "Stabilizing", "TakingOver", "Proven", "Failed", "Completed"}[p]
}

// listSuccessors is the transition table. The diagram in docs/design/state-machine.md must match it.
func (p Phase) listSuccessors() []Phase {
	return [...][]Phase{
		PhasePending:      {PhaseProvisioning, PhaseCompleted, PhaseSuspended},
		PhaseSuspended:    {PhasePending},
		PhaseProvisioning: {PhaseStarting, PhasePending, PhaseSuspended},
		PhaseStarting:     {PhaseStabilizing, PhaseFailed, PhaseCompleted, PhasePending, PhaseSuspended},
		PhaseStabilizing:  {PhaseTakingOver, PhaseProven, PhaseFailed, PhaseCompleted, PhasePending, PhaseSuspended},
		PhaseTakingOver:   {PhaseProven, PhaseFailed, PhaseCompleted, PhasePending, PhaseSuspended},
		PhaseProven:       {PhaseFailed, PhaseCompleted, PhasePending, PhaseSuspended},
		PhaseFailed:       {PhaseProven, PhaseCompleted, PhasePending, PhaseSuspended},
		PhaseCompleted:    {PhaseSuspended},
	}[p]
}

// Maturity is the best result of any run of a Revision. Unlike Phase, it persists across runs and reboots.
type Maturity int

const (
	// MaturityUntested means that no run has been ready or has succeeded.
	MaturityUntested Maturity = iota
	// MaturityWasReady means that a run has been ready, and none has been proven or the proof was revoked.
	MaturityWasReady
	// MaturitySucceeded means that a run exited with code 0, and none has been ready. It counts as proven.
	MaturitySucceeded
	// MaturityProven means that a run reached PhaseProven, or that the revision has both been ready and succeeded.
	MaturityProven
)

func (m Maturity) String() string {
	return [...]string{"Untested", "WasReady", "Succeeded", "Proven"}[m]
}

func (m Maturity) listSuccessors() []Maturity {
	return [...][]Maturity{
		MaturityUntested:  {MaturityWasReady, MaturitySucceeded},
		MaturityWasReady:  {MaturityProven},
		MaturitySucceeded: {MaturityProven},
		MaturityProven:    {MaturityWasReady},
	}[m]
}

// RestartPhase is the state of an explicit restart.
type RestartPhase int

const (
	// RestartNone means that no restart is outstanding.
	RestartNone RestartPhase = iota
	// RestartRequested means that no instance has been created for the restart yet.
	RestartRequested
	// RestartInProgress lasts until the new run is proven, fails or completes.
	RestartInProgress
)

func (p RestartPhase) String() string { return [...]string{"None", "Requested", "InProgress"}[p] }

func (p RestartPhase) listSuccessors() []RestartPhase {
	return [...][]RestartPhase{
		RestartNone:       {RestartRequested},
		RestartRequested:  {RestartInProgress, RestartNone},
		RestartInProgress: {RestartRequested, RestartNone},
	}[p]
}

// DeletionPhase is the state of a pod's deletion.
type DeletionPhase int

const (
	// DeletionNone means that the pod's source declares it.
	DeletionNone DeletionPhase = iota
	// DeletionGracePeriod means that the manifest key is absent and the pod keeps running in case it returns.
	DeletionGracePeriod
	// DeletionTerminating means that the pod's runs and files are being removed.
	DeletionTerminating
)

func (p DeletionPhase) String() string { return [...]string{"None", "GracePeriod", "Terminating"}[p] }

func (p DeletionPhase) listSuccessors() []DeletionPhase {
	return [...][]DeletionPhase{
		DeletionNone:        {DeletionGracePeriod},
		DeletionGracePeriod: {DeletionTerminating, DeletionNone},
		DeletionTerminating: {DeletionNone},
	}[p]
}

// RequestPhase is the state of a requested rollback.
type RequestPhase int

const (
	// RequestNone means that no rollback request is outstanding.
	RequestNone RequestPhase = iota
	// RequestPending means that the target has not yet replaced Current.
	RequestPending
	// RequestInProgress lasts until the target is proven or fails.
	RequestInProgress
)

func (p RequestPhase) String() string { return [...]string{"None", "Pending", "InProgress"}[p] }

func (p RequestPhase) listSuccessors() []RequestPhase {
	return [...][]RequestPhase{
		RequestNone:       {RequestPending},
		RequestPending:    {RequestInProgress, RequestNone},
		RequestInProgress: {RequestPending, RequestNone},
	}[p]
}

// ReattemptPhase is the state of a Reattempt.
type ReattemptPhase int

const (
	// ReattemptNone means that there is no rollback, or that it is final.
	ReattemptNone ReattemptPhase = iota
	// ReattemptObserving means that the rollback target has neither failed nor been ready for its minimum duration.
	ReattemptObserving
	// ReattemptScheduled means that the rollback target has failed too, so the desired revision is deployed again.
	ReattemptScheduled
	// ReattemptRunning lasts until the desired revision is proven or fails again.
	ReattemptRunning
)

func (p ReattemptPhase) String() string {
	return [...]string{"None", "Observing", "Scheduled", "Running"}[p]
}

func (p ReattemptPhase) listSuccessors() []ReattemptPhase {
	return [...][]ReattemptPhase{
		ReattemptNone:      {ReattemptObserving},
		ReattemptObserving: {ReattemptScheduled, ReattemptNone},
		ReattemptScheduled: {ReattemptRunning, ReattemptNone},
		ReattemptRunning:   {ReattemptObserving, ReattemptNone},
	}[p]
}
