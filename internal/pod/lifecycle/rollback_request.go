package lifecycle

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"berth/internal/pod"
)

// RollbackRequest is the state of the latest `berth rollback`.
type RollbackRequest struct {
	Phase RequestPhase
	// Target is the revision to deploy. It is set in RequestPending.
	Target *Revision
	// FromNumber is the history entry of the revision that the target has replaced.
	FromNumber int
	// WasPinned is set if the pod already had a Pin, which then outlasts a failure of this request.
	WasPinned bool
	// Error is the failure message if the request failed.
	Error string

	// Token is the last rollback token observed in the pod's source. TokenPending is set until its rollback has ended, and
	// TokenError is set if that failed.
	Token        string
	TokenPending bool
	TokenError   string
}

// Pin identifies the manifest that is not deployed because of a requested rollback. Its JSON form is stored.
type Pin struct {
	IntentHash pod.Hash `json:"intent"`
	// SpecHash is empty until admission has accepted the manifest.
	SpecHash pod.Hash `json:"shape,omitempty"`
}

// SelectRollbackEntry returns the history entry that `berth rollback --to number` deploys. Number 0 selects the newest
// proven revision that precedes the deployed one.
func (r *Record) SelectRollbackEntry(number int) (pod.HistoryEntry, error) {
	record := r.cloneWithHistory()
	current := record.Current
	switch {
	case current == nil:
		return pod.HistoryEntry{}, errors.New("no revision is deployed, so there is nothing to roll back")
	case record.Deletion.Phase != DeletionNone:
		return pod.HistoryEntry{}, errors.New("the manifest key was deleted; set it again first")
	case record.StopRequested:
		return pod.HistoryEntry{}, errors.New("stopped by `berth stop`; run `berth start` first")
	case current.Spec.Job:
		return pod.HistoryEntry{}, errors.New("a job is never rolled back; apply the manifest that `berth history --show N` prints")
	}
	entry := record.findHistoryEntry(number)
	if number == 0 {
		entry = record.findPreviousGoodEntry()
	}
	if err := record.validateRollbackEntry(entry, number); err != nil {
		return pod.HistoryEntry{}, err
	}
	return entry.HistoryEntry, nil
}

func (r *Record) findPreviousGoodEntry() *HistoryRecord {
	for i, entry := range slices.Backward(r.History) {
		isGood := entry.Result == pod.ResultProven || entry.Result == pod.ResultSucceeded
		if isGood && !entry.IsJob && entry.Number < r.Current.HistoryNumber && !entry.matchesRevision(&r.Current.Revision) {
			return &r.History[i]
		}
	}
	return nil
}

// validateRollbackEntry returns an error if entry, which is nil if no entry matches number, cannot be deployed.
func (r *Record) validateRollbackEntry(entry *HistoryRecord, number int) error {
	current := r.Current
	switch {
	case entry == nil && number == 0:
		return fmt.Errorf("no proven revision precedes the deployed revision %d; select one from `berth history` with --to N",
			current.HistoryNumber)
	case entry == nil:
		return fmt.Errorf("revision %d is not in the history; `berth history` lists the last %d", number, pod.MaxHistoryEntries)
	case entry.matchesRevision(&current.Revision):
		return fmt.Errorf("revision %d is already deployed", entry.Number)
	case entry.IsJob:
		return fmt.Errorf("revision %d is a job; apply the manifest that `berth history --show %d` prints", entry.Number, entry.Number)
	}
	return nil
}

// RollbackReopensData reports whether a rollback to the history entry number would let older code reopen persistent data
// that the deployed revision has used and does not share. A requested rollback is allowed to, but deserves a warning.
func (r *Record) RollbackReopensData(number int) bool {
	record := r.cloneWithHistory()
	entry, current := record.findHistoryEntry(number), record.Current
	if entry == nil || current == nil {
		return false
	}
	isUnaffected := slices.ContainsFunc(record.Fallbacks, func(fallback Revision) bool {
		return fallback.HistoryNumber == number && !fallback.DataMayBeMigrated
	})
	return entry.HasPersistentData && number < current.HistoryNumber && !isUnaffected && current.HasUnsharedData(current.Spec.Policy)
}

// RequestRollback returns the record after `berth rollback`. The caller has admitted the manifest of a history entry again,
// and has set the Declaration, IntentHash, Spec and Digests of target. The planner deploys it as an update.
func (r Record) RequestRollback(target Revision) Record {
	r = r.cloneWithHistory()
	if r.Current == nil {
		r.RollbackRequest.Error = "no revision is deployed"
		return r
	}
	target = target.resetResults()
	target.HistoryNumber = 0
	target.NeedsVerification = true
	for _, entry := range r.History {
		if entry.matchesRevision(&target) || entry.ManifestHash == target.IntentHash && maps.Equal(entry.getDigests(), target.Digests) {
			target.HistoryNumber = entry.Number
			target.HasImageVolumes = entry.HasImageVolumes
			target.ImageVolumes = entry.ImageVolumes
			target.HealthChecks = entry.HealthChecks
		}
	}
	request := &r.RollbackRequest
	if request.Phase == RequestNone {
		request.WasPinned = r.Pin != nil
	}
	_ = applyTransition(&request.Phase, RequestPending) // valid from every phase
	request.Target = &target
	request.Error = ""
	if r.Pin == nil {
		r.Pin = &Pin{IntentHash: r.IntentHash}
	}
	r.Reattempt = Reattempt{}
	return r
}

// GetRollbackRequest returns the progress of the latest RequestRollback. If inProgress is false, failure is empty if the
// target was proven.
func (r *Record) GetRollbackRequest() (inProgress bool, failure string) {
	return r.RollbackRequest.Phase != RequestNone, r.RollbackRequest.Error
}

// NeedsRollbackToken reports whether desired has a new rollback token that the caller must resolve and pass to
// AcceptRollbackToken. The planner records an empty token, and one that precedes the pod's first revision.
func (r *Record) NeedsRollbackToken(desired Intent) bool {
	isNew := desired.RollbackToken != "" && desired.RollbackToken != r.RollbackRequest.Token
	return isNew && desired.Presence == PresencePresent && r.Current != nil
}

// AcceptRollbackToken returns the record after token has been handled. err is nil if RequestRollback was called for it.
func (r Record) AcceptRollbackToken(token string, err error) Record {
	request := &r.RollbackRequest
	request.Token = token
	request.TokenPending = err == nil && request.Phase != RequestNone
	request.TokenError = ""
	if err != nil {
		request.TokenError = err.Error()
	}
	return r
}

// completeRollbackRequest ends the outstanding request, if any. failureMessage is empty if it succeeded.
func (r *Record) completeRollbackRequest(failureMessage string) {
	request := &r.RollbackRequest
	if request.Phase == RequestNone {
		return
	}
	_ = applyTransition(&request.Phase, RequestNone) // valid from every phase
	request.Target = nil
	request.Error = failureMessage
	if request.TokenPending {
		request.TokenPending = false
		request.TokenError = failureMessage
	}
}

// removePin ends a requested rollback, so that the latest manifest is prepared again. cause fails an outstanding request.
func (r *Record) removePin(cause string) {
	if r.Pin == nil {
		return
	}
	if r.RollbackRequest.Phase == RequestPending {
		r.Next = nil
	}
	r.completeRollbackRequest(cause)
	r.Pin = nil
	r.Generation++
	r.RetryKey = r.getPrepareKey()
}
