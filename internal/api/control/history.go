package control

import "berth/internal/pod"

// RollbackResult describes a rollback that has begun.
type RollbackResult struct {
	// Entry is the history entry that is being deployed.
	Entry pod.HistoryEntry `json:"entry"`
	// RevisionID is the argument of WaitForRollback.
	RevisionID pod.Hash `json:"revisionID"`
	Warnings   []string `json:"warnings,omitempty"`
}

// RetryOutcome is the effect of a retry request.
type RetryOutcome string

const (
	// RetryStarted indicates that the latest manifest is being deployed again.
	RetryStarted RetryOutcome = "Started"
	// RetryDeferred indicates that it will be deployed again when the pod is started.
	RetryDeferred RetryOutcome = "Deferred"
	// RetryNotNeeded indicates that the request had no effect, because the update has not failed.
	RetryNotNeeded RetryOutcome = "NotNeeded"
)

// RetryResult describes the effect of a retry request. An older agent leaves it empty.
type RetryResult struct {
	Outcome RetryOutcome `json:"outcome"`
	// CanceledRollback is set if the request canceled a rollback that was in progress.
	CanceledRollback bool `json:"canceledRollback,omitempty"`
	// Update and Message are those of the pod's status after the request.
	Update  pod.UpdateState `json:"update"`
	Message string          `json:"message,omitempty"`
}
