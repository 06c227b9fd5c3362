package lifecycle

import "time"

// This file has the stored form of a Reattempt and of a RollbackRequest. The rules at the top of codec.go apply.

type storedReattempt struct {
	Observing       bool            `json:"observing,omitempty"`
	Scheduled       bool            `json:"scheduled,omitempty"`
	Running         bool            `json:"running,omitempty"`
	Since           time.Time       `json:"since,omitzero"`
	Count           int             `json:"count,omitempty"`
	CountWhileReady int             `json:"countWhileReady,omitempty"`
	TargetWasReady  bool            `json:"targetWasReady,omitempty"`
	Substitute      *storedRevision `json:"substitute,omitempty"`
}

type storedRollbackRequest struct {
	// Target is set in RequestPending, and InProgress in RequestInProgress.
	Target       *storedRevision `json:"target,omitempty"`
	InProgress   bool            `json:"inProgress,omitempty"`
	FromNumber   int             `json:"from,omitempty"`
	WasPinned    bool            `json:"wasPinned,omitempty"`
	Error        string          `json:"error,omitempty"`
	Token        string          `json:"token,omitempty"`
	TokenPending bool            `json:"tokenPending,omitempty"`
	TokenError   string          `json:"tokenError,omitempty"`
}

func encodeReattempt(reattempt Reattempt) storedReattempt {
	return storedReattempt{
		Observing:       reattempt.Phase == ReattemptObserving,
		Scheduled:       reattempt.Phase == ReattemptScheduled,
		Running:         reattempt.Phase == ReattemptRunning,
		Since:           reattempt.Since,
		Count:           reattempt.Count,
		CountWhileReady: reattempt.CountWhileReady,
		TargetWasReady:  reattempt.TargetWasReady,
		Substitute:      encodeOptionalRevision(reattempt.Substitute),
	}
}

func decodeReattempt(stored storedReattempt) Reattempt {
	phase := ReattemptNone
	switch {
	case stored.Observing:
		phase = ReattemptObserving
	case stored.Scheduled:
		phase = ReattemptScheduled
	case stored.Running:
		phase = ReattemptRunning
	}
	return Reattempt{
		Phase: phase, Since: stored.Since, Count: stored.Count, CountWhileReady: stored.CountWhileReady, TargetWasReady: stored.TargetWasReady,
		Substitute: decodeOptionalRevision(stored.Substitute),
	}
}

func encodeRollbackRequest(request RollbackRequest) storedRollbackRequest {
	return storedRollbackRequest{
		Target:       encodeOptionalRevision(request.Target),
		InProgress:   request.Phase == RequestInProgress,
		FromNumber:   request.FromNumber,
		WasPinned:    request.WasPinned,
		Error:        request.Error,
		Token:        request.Token,
		TokenPending: request.TokenPending,
		TokenError:   request.TokenError,
	}
}

func decodeRollbackRequest(stored storedRollbackRequest) RollbackRequest {
	phase := RequestNone
	switch {
	case stored.Target != nil:
		phase = RequestPending
	case stored.InProgress:
		phase = RequestInProgress
	}
	return RollbackRequest{
		Phase:        phase,
		Target:       decodeOptionalRevision(stored.Target),
		FromNumber:   stored.FromNumber,
		WasPinned:    stored.WasPinned,
		Error:        stored.Error,
		Token:        stored.Token,
		TokenPending: stored.TokenPending,
		TokenError:   stored.TokenError,
	}
}

func encodeOptionalRevision(revision *Revision) *storedRevision {
	if revision == nil {
		return nil
	}
	return new(encodeRevision(revision))
}

func decodeOptionalRevision(stored *storedRevision) *Revision {
	if stored == nil {
		return nil
	}
	return new(decodeRevision(stored))
}
