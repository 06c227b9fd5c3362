package lifecycle

import (
	"encoding/json"
	"time"

	"berth/internal/pod"
)

// This file maps a Record to and from state format 1, which stores flags instead of phases. Earlier releases read and
// write the same format. Never rename a key. Add one only if its zero value keeps the old meaning.

type storedRecord struct {
	Name              pod.Name           `json:"name"`
	Source            pod.Source         `json:"source"`
	Machine           MachineIdentity    `json:"machine,omitzero"`
	BootID            string             `json:"boot"`
	LastRunNumber     int                `json:"seq"`
	IntentHash        pod.Hash           `json:"intent"`
	Warnings          []string           `json:"warnings,omitempty"`
	Generation        int                `json:"epoch"`
	LastPrepared      PrepareKey         `json:"taken"`
	Rejection         *Rejection         `json:"refusal,omitempty"`
	Rollback          *Rollback          `json:"reversal,omitempty"`
	Current           *storedInstance    `json:"current,omitempty"`
	Next              *storedInstance    `json:"next,omitempty"`
	Standby           *storedInstance    `json:"standby,omitempty"`
	Fallbacks         []storedRevision   `json:"fallbacks,omitempty"`
	CompletedJobs     []CompletedJob     `json:"done,omitempty"`
	RoutedRun         int                `json:"route,omitempty"`
	LoadBalancerDrain *LoadBalancerDrain `json:"drain,omitempty"`
	DrainingRuns      []DrainingRun      `json:"handovers,omitempty"`
	PreviousRun       int                `json:"previous,omitempty"`
	LastFailedRun     int                `json:"failed,omitempty"`
	StopRequested     bool               `json:"held,omitempty"`
	Restart           storedRestart      `json:"restart,omitzero"`
	DeletionRequested time.Time          `json:"missing,omitzero"`
	Terminating       bool               `json:"terminating,omitempty"`

	RetryKey           PrepareKey            `json:"retryKey,omitzero"`
	RefreshKey         PrepareKey            `json:"refreshKey,omitzero"`
	RefreshError       string                `json:"refreshError,omitempty"`
	RetryToken         string                `json:"retryToken,omitempty"`
	RolledBackRevision *storedRevision       `json:"rolledBack,omitempty"`
	Reattempt          storedReattempt       `json:"reattempt,omitzero"`
	Pin                *Pin                  `json:"pin,omitempty"`
	RollbackRequest    storedRollbackRequest `json:"rollbackRequest,omitzero"`
	History            []HistoryRecord       `json:"history,omitempty"`
	OneShotCause       OneShotCause          `json:"oneShotCause,omitzero"`
	Membership         Membership            `json:"application,omitzero"`
	Schedule           storedSchedule        `json:"schedule,omitzero"`
}

type storedRestart struct {
	Token      string `json:"token,omitempty"`
	Requested  bool   `json:"due,omitempty"`
	Incomplete bool   `json:"pending,omitempty"`
	Error      string `json:"error,omitempty"`
}

type storedRevision struct {
	pod.Declaration
	IntentHash        pod.Hash          `json:"intent"`
	Spec              pod.Spec          `json:"spec"`
	Digests           map[string]string `json:"digests"`
	HasImageVolumes   bool              `json:"imageVolumes,omitempty"`
	WasReady          bool              `json:"wasReady,omitempty"`
	Proven            bool              `json:"proven,omitempty"`
	DataMayBeMigrated bool              `json:"outdated,omitempty"`

	ImageVolumes      []string             `json:"imageVolumePaths,omitempty"`
	HealthChecks      map[string]pod.Probe `json:"healthChecks,omitempty"`
	HistoryNumber     int                  `json:"number,omitempty"`
	PassedHealthCheck bool                 `json:"passedHealthCheck,omitempty"`
	Window            RollbackWindow       `json:"window,omitzero"`
	NeedsVerification bool                 `json:"needsVerification,omitempty"`
}

type storedInstance struct {
	storedRevision
	RunNumber            int           `json:"run,omitempty"`
	Suspended            bool          `json:"parked,omitempty"`
	IsRecovery           bool          `json:"resumed,omitempty"`
	IsRestart            bool          `json:"forced,omitempty"`
	MayOverlap           bool          `json:"overlaps,omitempty"`
	LaunchedAt           time.Time     `json:"launched,omitzero"`
	PostLaunchHooksDone  bool          `json:"announced,omitempty"`
	HasBeenReady         bool          `json:"served,omitempty"`
	ReadyDeadlineElapsed time.Duration `json:"probed,omitempty"`
	ElapsedUpdatedAt     time.Time     `json:"probedAt,omitzero"`
	FailureMessage       string        `json:"failure,omitempty"`
	FailureReason        pod.Reason    `json:"reason,omitempty"`
	RunProven            bool          `json:"settled,omitempty"`
	Result               *RunResult    `json:"result,omitempty"`

	TakingOver         bool         `json:"takingOver,omitempty"`
	HealthCheckGates   bool         `json:"healthCheckGates,omitempty"`
	WaitsForCurrent    bool         `json:"waitsForCurrent,omitempty"`
	HooksDeferred      bool         `json:"hooksDeferred,omitempty"`
	WaitsForTraffic    bool         `json:"waitsForTraffic,omitempty"`
	ServingSince       time.Time    `json:"servingSince,omitzero"`
	DeadlinePaused     bool         `json:"deadlinePaused,omitempty"`
	LastFailureAt      time.Time    `json:"lastFailureAt,omitzero"`
	LastFailureExcused bool         `json:"lastFailureExcused,omitempty"`
	RetryUntil         time.Time    `json:"retryUntil,omitzero"`
	Burst              FailureBurst `json:"burst,omitzero"`
}

// MarshalJSON encodes the record in state format 1.
func (r Record) MarshalJSON() ([]byte, error) {
	stored := storedRecord{
		Name:              r.Name,
		Source:            r.Source,
		Machine:           r.Machine,
		BootID:            r.BootID,
		LastRunNumber:     r.LastRunNumber,
		IntentHash:        r.IntentHash,
		Warnings:          r.Warnings,
		Generation:        r.Generation,
		LastPrepared:      r.LastPrepared,
		Rejection:         r.Rejection,
		Rollback:          r.Rollback,
		Current:           encodeInstance(r.Current),
		Next:              encodeInstance(r.Next),
		Standby:           encodeInstance(r.Standby),
		CompletedJobs:     r.CompletedJobs,
		RoutedRun:         r.RoutedRun,
		LoadBalancerDrain: r.LoadBalancerDrain,
		DrainingRuns:      r.DrainingRuns,
		PreviousRun:       r.PreviousRun,
		LastFailedRun:     r.LastFailedRun,
		StopRequested:     r.StopRequested,
		Restart:           encodeRestart(r.Restart),
		DeletionRequested: r.Deletion.RequestedAt,
		Terminating:       r.IsTerminating(),

		RetryKey:        r.RetryKey,
		RefreshKey:      r.RefreshKey,
		RefreshError:    r.RefreshError,
		RetryToken:      r.RetryToken,
		Reattempt:       encodeReattempt(r.Reattempt),
		Pin:             r.Pin,
		RollbackRequest: encodeRollbackRequest(r.RollbackRequest),
		History:         r.History,
		OneShotCause:    r.OneShotCause,
		Membership:      r.Membership,
		Schedule:        encodeSchedule(&r.Schedule),
	}
	if r.Rollback != nil {
		stored.RolledBackRevision = encodeOptionalRevision(r.Rollback.Revision)
	}
	for i := range r.Fallbacks {
		stored.Fallbacks = append(stored.Fallbacks, encodeRevision(&r.Fallbacks[i]))
	}
	return json.Marshal(stored)
}

// UnmarshalJSON decodes a record in state format 1.
func (r *Record) UnmarshalJSON(data []byte) error {
	var stored storedRecord
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	*r = Record{
		Name:              stored.Name,
		Source:            stored.Source,
		Machine:           stored.Machine,
		BootID:            stored.BootID,
		LastRunNumber:     stored.LastRunNumber,
		IntentHash:        stored.IntentHash,
		Warnings:          stored.Warnings,
		Generation:        stored.Generation,
		LastPrepared:      stored.LastPrepared,
		Rejection:         stored.Rejection,
		Rollback:          stored.Rollback,
		Current:           decodeInstance(stored.Current),
		Next:              decodeInstance(stored.Next),
		Standby:           decodeInstance(stored.Standby),
		CompletedJobs:     stored.CompletedJobs,
		RoutedRun:         stored.RoutedRun,
		LoadBalancerDrain: stored.LoadBalancerDrain,
		DrainingRuns:      stored.DrainingRuns,
		PreviousRun:       stored.PreviousRun,
		LastFailedRun:     stored.LastFailedRun,
		StopRequested:     stored.StopRequested,
		Restart:           Restart{Phase: decodeRestartPhase(stored.Restart), Token: stored.Restart.Token, Error: stored.Restart.Error},
		Deletion:          Deletion{Phase: decodeDeletionPhase(&stored), RequestedAt: stored.DeletionRequested},

		RetryKey:        stored.RetryKey,
		RefreshKey:      stored.RefreshKey,
		RefreshError:    stored.RefreshError,
		RetryToken:      stored.RetryToken,
		Reattempt:       decodeReattempt(stored.Reattempt),
		Pin:             stored.Pin,
		RollbackRequest: decodeRollbackRequest(stored.RollbackRequest),
		History:         stored.History,
		OneShotCause:    stored.OneShotCause,
		Membership:      stored.Membership,
		Schedule:        decodeSchedule(&stored.Schedule),
	}
	if r.Rollback != nil {
		r.Rollback.Revision = decodeOptionalRevision(stored.RolledBackRevision)
	}
	for i := range stored.Fallbacks {
		r.Fallbacks = append(r.Fallbacks, decodeRevision(&stored.Fallbacks[i]))
	}
	return nil
}

func encodeRestart(restart Restart) storedRestart {
	return storedRestart{
		Token:      restart.Token,
		Requested:  restart.Phase == RestartRequested,
		Incomplete: restart.Phase != RestartNone,
		Error:      restart.Error,
	}
}

func decodeRestartPhase(stored storedRestart) RestartPhase {
	switch {
	case stored.Requested:
		return RestartRequested
	case stored.Incomplete:
		return RestartInProgress
	}
	return RestartNone
}

func decodeDeletionPhase(stored *storedRecord) DeletionPhase {
	switch {
	case stored.Terminating:
		return DeletionTerminating
	case !stored.DeletionRequested.IsZero():
		return DeletionGracePeriod
	}
	return DeletionNone
}

func encodeRevision(revision *Revision) storedRevision {
	return storedRevision{
		Declaration:       revision.Declaration,
		IntentHash:        revision.IntentHash,
		Spec:              revision.Spec,
		Digests:           revision.Digests,
		HasImageVolumes:   revision.HasImageVolumes,
		WasReady:          revision.wasReady(),
		Proven:            revision.IsProven(),
		DataMayBeMigrated: revision.DataMayBeMigrated,
		ImageVolumes:      revision.ImageVolumes,
		HealthChecks:      revision.HealthChecks,
		HistoryNumber:     revision.HistoryNumber,
		PassedHealthCheck: revision.PassedHealthCheck,
		Window:            revision.Window,
		NeedsVerification: revision.NeedsVerification,
	}
}

func decodeRevision(stored *storedRevision) Revision {
	return Revision{
		Declaration:       stored.Declaration,
		IntentHash:        stored.IntentHash,
		Spec:              stored.Spec,
		Digests:           stored.Digests,
		HasImageVolumes:   stored.HasImageVolumes,
		Maturity:          decodeMaturity(stored),
		DataMayBeMigrated: stored.DataMayBeMigrated,
		ImageVolumes:      stored.ImageVolumes,
		HealthChecks:      stored.HealthChecks,
		HistoryNumber:     stored.HistoryNumber,
		PassedHealthCheck: stored.PassedHealthCheck,
		Window:            stored.Window,
		NeedsVerification: stored.NeedsVerification,
	}
}

func decodeMaturity(stored *storedRevision) Maturity {
	switch {
	case stored.Proven && stored.WasReady:
		return MaturityProven
	case stored.Proven:
		return MaturitySucceeded
	case stored.WasReady:
		return MaturityWasReady
	}
	return MaturityUntested
}

func encodeInstance(instance *Instance) *storedInstance {
	if instance == nil {
		return nil
	}
	return &storedInstance{
		storedRevision:       encodeRevision(&instance.Revision),
		RunNumber:            instance.RunNumber,
		Suspended:            instance.Phase == PhaseSuspended,
		IsRecovery:           instance.Trigger == TriggerRecovery,
		IsRestart:            instance.Trigger == TriggerRestart,
		MayOverlap:           instance.MayOverlap,
		LaunchedAt:           instance.LaunchedAt,
		PostLaunchHooksDone:  instance.PostLaunchHooksDone,
		HasBeenReady:         instance.HasBeenReady,
		ReadyDeadlineElapsed: instance.ReadyDeadlineElapsed,
		ElapsedUpdatedAt:     instance.ElapsedUpdatedAt,
		FailureMessage:       instance.Failure.Message,
		FailureReason:        instance.Failure.Reason,
		RunProven:            instance.Phase == PhaseProven || instance.ProvenBeforeCompletion,
		Result:               instance.Result,

		TakingOver:         instance.Phase == PhaseTakingOver,
		HealthCheckGates:   instance.HealthCheckGates,
		WaitsForCurrent:    instance.WaitsForCurrent,
		HooksDeferred:      instance.HooksDeferred,
		WaitsForTraffic:    instance.WaitsForTraffic,
		ServingSince:       instance.ServingSince,
		DeadlinePaused:     instance.DeadlinePaused,
		LastFailureAt:      instance.LastFailureAt,
		LastFailureExcused: instance.LastFailureExcused,
		RetryUntil:         instance.RetryUntil,
		Burst:              instance.Burst,
	}
}

func decodeInstance(stored *storedInstance) *Instance {
	if stored == nil {
		return nil
	}
	return &Instance{
		Revision:               decodeRevision(&stored.storedRevision),
		Phase:                  decodePhase(stored),
		Trigger:                decodeTrigger(stored),
		RunNumber:              stored.RunNumber,
		MayOverlap:             stored.MayOverlap,
		LaunchedAt:             stored.LaunchedAt,
		PostLaunchHooksDone:    stored.PostLaunchHooksDone,
		HasBeenReady:           stored.HasBeenReady,
		ReadyDeadlineElapsed:   stored.ReadyDeadlineElapsed,
		ElapsedUpdatedAt:       stored.ElapsedUpdatedAt,
		Failure:                Failure{Reason: stored.FailureReason, Message: stored.FailureMessage},
		Result:                 stored.Result,
		ProvenBeforeCompletion: stored.Result != nil && stored.RunProven,

		HealthCheckGates:   stored.HealthCheckGates,
		WaitsForCurrent:    stored.WaitsForCurrent,
		HooksDeferred:      stored.HooksDeferred,
		WaitsForTraffic:    stored.WaitsForTraffic,
		ServingSince:       stored.ServingSince,
		DeadlinePaused:     stored.DeadlinePaused,
		LastFailureAt:      stored.LastFailureAt,
		LastFailureExcused: stored.LastFailureExcused,
		RetryUntil:         stored.RetryUntil,
		Burst:              stored.Burst,
	}
}

func decodePhase(stored *storedInstance) Phase {
	switch {
	case stored.Result != nil:
		return PhaseCompleted
	case stored.Suspended:
		return PhaseSuspended
	case stored.RunNumber == 0:
		return PhasePending
	case stored.LaunchedAt.IsZero():
		return PhaseProvisioning
	case stored.RunProven:
		return PhaseProven
	case stored.FailureMessage != "":
		return PhaseFailed
	case stored.TakingOver:
		return PhaseTakingOver
	case stored.HasBeenReady:
		return PhaseStabilizing
	}
	return PhaseStarting
}

func decodeTrigger(stored *storedInstance) Trigger {
	switch {
	case stored.IsRecovery:
		return TriggerRecovery
	case stored.IsRestart:
		return TriggerRestart
	}
	return TriggerUpdate
}
