package reconciler

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/clock"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/reconciler/prober"
	"berth/internal/resource/secret"
)

// Config holds the settings of a Reconciler.
type Config struct {
	BootID string
	// SourceTimeout is how long to wait for a first snapshot before the last good revisions start without one.
	SourceTimeout time.Duration
	// DrainDuration is how long a run keeps serving after the load balancer has been told to remove it.
	DrainDuration time.Duration
}

// Dependencies are the collaborators of a Reconciler. All are required.
type Dependencies struct {
	Queue      Queue
	Snapshots  *Snapshots
	Records    RecordStore
	Intents    IntentResolver
	Launcher   Launcher
	Supervisor Supervisor
	Prober     Prober
	Network    Network
	Secrets    Secrets
	Logs       Logs
	Events     Events
	Host       Host
	Disk       Disk
	Metrics    Metrics
	Clock      *clock.Clock
	Log        *slog.Logger
}

// RecordStore stores each pod's record. Save survives the agent's exit, and Sync also survives a power failure.
type RecordStore interface {
	ManifestReader
	Save(record *lifecycle.Record) error
	Sync(name pod.Name) error
	Delete(name pod.Name) error
}

// IntentResolver returns the desired state of the pod that has the given record.
type IntentResolver interface {
	ManifestAdmitter
	ResolveIntent(record *lifecycle.Record) lifecycle.Intent
}

// Launcher carries out operations. launcher.Launcher documents the methods.
type Launcher interface {
	PrepareRevision(
		ctx context.Context, name pod.Name, desired lifecycle.Intent, current *lifecycle.Revision, progress launcher.Progress,
	) (launcher.PreparedRevision, error)
	ProvisionRun(ctx context.Context, id pod.RunID, instance *lifecycle.Instance, progress launcher.Progress) error
	StartRun(ctx context.Context, id pod.RunID, revision *lifecycle.Revision) error
	RunPostLaunchSteps(ctx context.Context, name pod.Name, revision *lifecycle.Revision) error
	InspectRun(revision *lifecycle.Revision, state *lifecycle.RunState) []string
	ReleaseRun(ctx context.Context, id pod.RunID) error
	FinalizePod(ctx context.Context, name pod.Name, lastRevision *lifecycle.Revision, progress launcher.Progress) error
	ListRuns(name pod.Name) []int
	ListDigests() []string
	Rescan() ([]pod.Name, error)
}

// Supervisor is the part of the supervisor client that the reconciler uses.
type Supervisor interface {
	WaitUntilConnected(ctx context.Context) error
	ListPods() []pod.Name
	GetRuns(name pod.Name) (runs map[int]supervisorapi.RunStatus, connected bool)
	GetHostFault() string
	WasStalledSince(start time.Time) bool
	SetPendingStart(ctx context.Context, name pod.Name, runNumber int) error
	SetStopOrder(order pod.StopOrder) error
	StopRun(ctx context.Context, id pod.RunID) error
	MarkStartupPassed(ctx context.Context, id pod.RunID, attemptID string) error
	TerminateUnhealthy(ctx context.Context, id pod.RunID, attemptID, cause string, gracePeriod time.Duration) error
	Exec(ctx context.Context, id pod.RunID, attemptID string, argv []string) error
	RemoveOrphans(ctx context.Context) error
}

// Prober runs the probes of the processes that it is given.
type Prober interface {
	SetTargets(name pod.Name, targets []prober.Target)
	GetState(key prober.TargetKey) prober.State
	GetResumedAt() time.Time
}

// Network directs traffic to runs.
type Network interface {
	// RouteTraffic sends new connections to the pod's published ports to runNumber, or refuses them if it is zero.
	// stabilizing is set while a standby run can take over.
	RouteTraffic(name pod.Name, runNumber int, stabilizing bool) error
	// GetAddress returns the address of a run, or the zero value if it has none.
	GetAddress(id pod.RunID) netip.Addr
	// HasConnections reports whether clients hold established TCP connections to a run. It returns true if it cannot tell.
	HasConnections(id pod.RunID) bool
}

// Secrets gives access to the secrets that runs were provisioned with.
type Secrets interface {
	// GetRunSecrets returns nil for a run that has none.
	GetRunSecrets(id pod.RunID) *secret.Set
	// CacheRollbackSecrets stores the secrets that a rollback to a revision of record needs, and deletes the others.
	CacheRollbackSecrets(record *lifecycle.Record) error
}

// Logs deletes the output of old runs.
type Logs interface {
	// RetainLogs deletes a pod's logs except those of runNumbers and those not yet exported, and returns both kinds.
	RetainLogs(name pod.Name, runNumbers []int) (retained []int, err error)
	// GetLastRunNumber returns the highest run number among a pod's logs, or 0.
	GetLastRunNumber(name pod.Name) int
}

// Events stores the history of pods.
type Events interface {
	// Record must not block.
	Record(event pod.Event)
	// ListPodEvents returns a pod's stored events, oldest first.
	ListPodEvents(name pod.Name) ([]pod.Event, error)
}

// Host describes the machine.
type Host interface {
	// GetMachineIdentity returns the parts of the VM's identity that are known so far.
	GetMachineIdentity() lifecycle.MachineIdentity
	GetFreeMemory() int64
	GetRunMemory(status supervisorapi.RunStatus) int64
}

// Disk is the filesystem of the state directory.
type Disk interface {
	// DescribeFault describes why the disk cannot be written, or returns "".
	DescribeFault() string
	// ReleaseReserve frees a part of the reserve for a launch, if the disk is full. RefillReserve restores it if there is space.
	ReleaseReserve()
	RefillReserve() error
	// IsFilledByRun reports whether the disk is full, and a run's writable layers and emptyDirs are a main cause.
	IsFilledByRun(id pod.RunID) bool
}

// Metrics counts the reconciler's own work. manager.Scope documents the methods.
type Metrics interface {
	Track(work func() error) error
	RecordFailure(err error)
}
