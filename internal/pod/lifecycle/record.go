package lifecycle

import (
	"slices"
	"time"

	"berth/internal/pod"
)

// Record is the persistent state of one pod. A run on the host that the record does not reference is stopped and
// released; this one rule removes both replaced revisions and orphans.
//
// codec.go defines the stored form. The JSON tags of the types in this file are part of it.
type Record struct {
	Name pod.Name
	// Source is the only source whose snapshot can delete the pod.
	Source pod.Source
	// Membership is that of the latest intent.
	Membership Membership
	// Machine and BootID identify the VM and the boot in which the record's runs were launched.
	Machine MachineIdentity
	BootID  string
	// LastRunNumber is the highest run number allocated.
	LastRunNumber int

	// IntentHash and Warnings describe the latest manifest.
	IntentHash pod.Hash
	Warnings   []string
	// Generation increases whenever the manifest must be prepared again, such as at a reboot, a start and a restart.
	Generation int
	// LastPrepared is the last key that was prepared or rejected.
	LastPrepared PrepareKey
	// RetryKey and RefreshKey are the keys that the last RequestRetry and RequestRefresh started.
	RetryKey, RefreshKey PrepareKey
	// RefreshError is set if the last refresh failed.
	RefreshError string
	// RetryToken is the last retry token observed in the pod's source.
	RetryToken string

	Rejection *Rejection
	Rollback  *Rollback
	Reattempt Reattempt
	// Pin is set from a requested rollback until a retry or a new manifest.
	Pin             *Pin
	RollbackRequest RollbackRequest
	// History has the last revisions, oldest first.
	History []HistoryRecord

	// Current is the deployed instance, and Next is being provisioned to replace it. Standby preceded Current, and keeps
	// running until Current has been ready for its minimum duration.
	Current *Instance
	Next    *Instance
	Standby *Instance
	// Fallbacks are the rollback targets in order: the last revision that was ready, then up to two proven ones. They are kept
	// until the rollback window of Current has ended.
	Fallbacks []Revision
	// CompletedJobs lists the replaced jobs that have run in this boot.
	CompletedJobs []CompletedJob
	// OneShotCause identifies the changes for which a one-shot was last launched.
	OneShotCause OneShotCause

	Schedule ScheduleState

	// RoutedRun is the run that receives new connections to published ports, or 0.
	RoutedRun         int
	LoadBalancerDrain *LoadBalancerDrain
	// DrainingRuns were RoutedRun less than ConnectionDrainDelay ago, and are not stopped yet.
	DrainingRuns []DrainingRun
	// PreviousRun preceded the run of Current. LastFailedRun is the last run that was rolled back.
	PreviousRun   int
	LastFailedRun int

	// StopRequested is set by `berth stop` and cleared by `berth start`.
	StopRequested bool
	Restart       Restart
	Deletion      Deletion
}

// MachineIdentity identifies a VM. A field that could not be read is empty.
type MachineIdentity struct {
	InstanceID   string `json:"instance,omitempty"`
	FirmwareUUID string `json:"firmware,omitempty"`
}

// differsFrom compares only the fields that are set in both identities.
func (m MachineIdentity) differsFrom(other MachineIdentity) bool {
	differs := func(a, b string) bool { return a != "" && b != "" && a != b }
	return differs(m.InstanceID, other.InstanceID) || differs(m.FirmwareUUID, other.FirmwareUUID)
}

// PrepareKey identifies one resolution of a manifest to a revision.
type PrepareKey struct {
	IntentHash pod.Hash `json:"intent"`
	Generation int      `json:"epoch"`
}

// Rejection records why the latest manifest was rejected.
type Rejection struct {
	Reason  pod.Reason `json:"reason,omitempty"`
	Message string     `json:"cause"`
	// TrustGeneration identifies the keyring and policy in effect. The manifest is evaluated again when they change.
	TrustGeneration string `json:"trust,omitempty"`
	// ByAdmission is set if the manifest itself was rejected, before anything was downloaded.
	ByAdmission bool `json:"admission,omitempty"`
}

// Rollback records a revision that was rolled back and must not be deployed again.
type Rollback struct {
	Fingerprint
	IntentHash pod.Hash   `json:"intent"`
	Reason     pod.Reason `json:"reason,omitempty"`
	Message    string     `json:"cause"`
	// Revision is nil if an earlier release stored the rollback. codec.go stores it under its own key.
	Revision *Revision `json:"-"`
}

// Reattempt is the state of the check whether a rollback was caused by the release or by one of its dependencies.
type Reattempt struct {
	Phase ReattemptPhase
	// Since is when Phase was entered.
	Since time.Time
	// Count is the number of times that the revision has been deployed again. CountWhileReady counts only the attempts
	// that replaced a ready rollback target.
	Count, CountWhileReady int
	// TargetWasReady is set if the last attempt was one of those.
	TargetWasReady bool
	// Substitute is set if the revision to attempt is not that of Rollback, but a proven one that ran in place of the latest
	// manifest until it failed within its rollback window.
	Substitute *Revision
}

// CompletedJob is a job that must not run again in this boot.
type CompletedJob struct {
	Fingerprint
	RunNumber int       `json:"run"`
	Result    RunResult `json:"result"`
}

// LoadBalancerDrain is a run that keeps serving until Deadline while the health endpoint reports the pod as unhealthy.
type LoadBalancerDrain struct {
	RunNumber int       `json:"run"`
	Deadline  time.Time `json:"until"`
}

// DrainingRun is a run that has received no new connections since Since, because they go to another run.
type DrainingRun struct {
	RunNumber int       `json:"run"`
	Since     time.Time `json:"since"`
}

// Restart is the state of the latest explicit restart.
type Restart struct {
	Phase RestartPhase
	// Token is the last restart token observed in the pod's source.
	Token string
	// Error is the failure message if the restart failed.
	Error string
}

// Deletion is the state of the pod's deletion.
type Deletion struct {
	Phase DeletionPhase
	// RequestedAt is when the manifest key was first observed to be absent.
	RequestedAt time.Time
}

// IsStopRequested reports whether `berth stop` is in effect.
func (r *Record) IsStopRequested() bool { return r.StopRequested }

// IsTerminating reports whether the deletion grace period has elapsed and the pod is being removed.
func (r *Record) IsTerminating() bool { return r.Deletion.Phase == DeletionTerminating }

// IsDraining reports whether a run is waiting for the load balancer to remove it before it stops.
func (r *Record) IsDraining() bool { return r.LoadBalancerDrain != nil }

// IsStabilizing reports whether new connections go to an unproven run while the standby run is still available.
func (r *Record) IsStabilizing() bool { return r.Standby != nil && r.RoutedRun != r.Standby.RunNumber }

// IsCompleted reports whether the current run has completed and no other run is about to start.
func (r *Record) IsCompleted() bool {
	if r.Current == nil || r.Current.Phase != PhaseCompleted || r.Restart.Phase == RestartRequested {
		return false
	}
	if r.isUpdateDeferred() {
		return true
	}
	return r.Next == nil && (r.isPrepared() || r.StopRequested)
}

// ListRevisions returns every revision that is deployed, is being provisioned, is a rollback target, or may be attempted again.
func (r *Record) ListRevisions() []*Revision {
	var revisions []*Revision
	for _, instance := range r.ListInstances() {
		revisions = append(revisions, &instance.Revision)
	}
	for i := range r.Fallbacks {
		revisions = append(revisions, &r.Fallbacks[i])
	}
	if r.RollbackRequest.Target != nil {
		revisions = append(revisions, r.RollbackRequest.Target)
	}
	if revision := r.getReattemptRevision(); revision != nil {
		revisions = append(revisions, revision)
	}
	return revisions
}

// ListLoggedRuns returns the numbers of the runs whose logs must be retained. It may contain zeros and duplicates.
func (r *Record) ListLoggedRuns() []int {
	runNumbers := []int{r.PreviousRun, r.LastFailedRun}
	for _, instance := range r.ListInstances() {
		runNumbers = append(runNumbers, instance.RunNumber)
	}
	for _, run := range r.Schedule.Runs {
		runNumbers = append(runNumbers, run.Number)
	}
	if len(r.CompletedJobs) > 0 {
		runNumbers = append(runNumbers, r.CompletedJobs[len(r.CompletedJobs)-1].RunNumber)
	}
	return runNumbers
}

// FindInstance returns the instance whose run is runNumber, or nil.
func (r *Record) FindInstance(runNumber int) *Instance {
	for _, instance := range r.ListInstances() {
		if instance.RunNumber == runNumber {
			return instance
		}
	}
	return nil
}

// ListInstances returns Current, Next, Standby and the earlier runs of a schedule, as far as they exist.
func (r *Record) ListInstances() []*Instance {
	instances := append([]*Instance{r.Current, r.Next, r.Standby}, r.Schedule.EarlierRuns...)
	return slices.DeleteFunc(instances, func(instance *Instance) bool { return instance == nil })
}

// getPrepareKey returns the key of the latest manifest in the present generation.
func (r *Record) getPrepareKey() PrepareKey {
	return PrepareKey{IntentHash: r.IntentHash, Generation: r.Generation}
}

// isPrepared reports whether the latest manifest has been prepared or rejected in the present generation.
func (r *Record) isPrepared() bool { return r.LastPrepared == r.getPrepareKey() }

// isRolledBack reports whether the revision of the latest manifest was rolled back.
func (r *Record) isRolledBack() bool {
	return r.Rollback != nil && r.Rollback.IntentHash == r.IntentHash
}

// isRestartOutstanding reports whether an explicit restart has not yet replaced Current.
func (r *Record) isRestartOutstanding() bool {
	return r.Restart.Phase == RestartRequested || r.Next != nil && r.Next.Trigger == TriggerRestart
}

// hasPendingReplacement reports whether another instance is expected to replace Current.
func (r *Record) hasPendingReplacement() bool {
	return r.Next != nil || r.Restart.Phase == RestartRequested
}

// mustStop reports whether all runs of the pod must be stopped.
func (r *Record) mustStop() bool { return r.StopRequested || r.IsTerminating() }

// clone copies every value that ComputePlan modifies in place. The rest is shared with r.
func (r Record) clone() Record {
	r.Current = clonePointer(r.Current)
	r.Next = clonePointer(r.Next)
	r.Standby = clonePointer(r.Standby)
	r.Rollback = clonePointer(r.Rollback)
	r.Pin = clonePointer(r.Pin)
	r.History = slices.Clone(r.History)
	r.DrainingRuns = slices.Clone(r.DrainingRuns)
	r.Fallbacks = slices.Clone(r.Fallbacks)
	r.CompletedJobs = slices.Clone(r.CompletedJobs)
	r.Schedule.Runs = slices.Clone(r.Schedule.Runs)
	r.Schedule.EarlierRuns = slices.Clone(r.Schedule.EarlierRuns)
	return r
}

func clonePointer[T any](pointer *T) *T {
	if pointer == nil {
		return nil
	}
	return new(*pointer)
}
