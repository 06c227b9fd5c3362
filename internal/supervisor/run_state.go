package supervisor

import (
	"context"
	"log/slog"
	"sync"

	"berth/internal/api/supervisorapi"
)

// runState is the status that a run and its tasks share. They coordinate by updating it and by waiting for conditions on it.
type runState struct {
	logger        *slog.Logger
	statusFile    string
	publishStatus func(supervisorapi.RunStatus)

	mu     sync.Mutex
	status supervisorapi.RunStatus
	// changed is closed and replaced at each update.
	changed chan struct{}
}

// updateStatus applies mutate to the status, stores the result, and then notifies the waiters and the agent.
func (s *runState) updateStatus(mutate func(*supervisorapi.RunStatus)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	mutate(&s.status)
	if err := s.getStatusFile().saveValue(s.status); err != nil {
		s.logger.Error("failed to store run status; a new supervisor would restart the run", "error", err)
	}
	close(s.changed)
	s.changed = make(chan struct{})
	s.publishStatus(s.status.Clone())
}

func (s *runState) getStatus() supervisorapi.RunStatus {
	status, _ := s.watchStatus()
	return status
}

// watchStatus returns a copy of the status, and a channel that is closed at the next update.
func (s *runState) watchStatus() (supervisorapi.RunStatus, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status.Clone(), s.changed
}

// waitUntil returns the first status that satisfies predicate. If ctx is done first, it returns the last status it checked.
func (s *runState) waitUntil(ctx context.Context, predicate func(*supervisorapi.RunStatus) bool) supervisorapi.RunStatus {
	for {
		status, changed := s.watchStatus()
		if predicate(&status) {
			return status
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return status
		}
	}
}
