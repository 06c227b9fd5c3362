package supervisor

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/state/layout"
)

// getRunsDir returns the parent of the run directories. It includes the boot ID because on Windows it outlives a boot.
func (s *server) getRunsDir() string { return s.paths.SupervisorRunsDir(s.bootID) }

// buildRun returns a run with the given status that is not registered and has no goroutines yet.
func (s *server) buildRun(spec supervisorapi.RunSpec, status supervisorapi.RunStatus) *run {
	return newRun(spec, status, runDependencies{
		logger:          s.logger.With("run", spec.RunID.String()),
		host:            s.host,
		clock:           s.clock,
		cutoffs:         s.cutoffs,
		faults:          s.faults,
		dir:             filepath.Join(s.getRunsDir(), spec.RunID.String()),
		logsDir:         layout.LogsDir(s.paths.StateDir),
		publishStatus:   s.publishStatus,
		transferProcess: s.transferProcess,
	})
}

func (s *server) listRuns() []*run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.runs))
}

// findRun returns nil if no run has runID.
func (s *server) findRun(runID pod.RunID) *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[runID]
}

// addRun stores and registers a run, and begins to create its containers. If the run exists, addRun returns that one.
func (s *server) addRun(spec supervisorapi.RunSpec) (*run, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.exiting || s.shutdownPhase != "" {
		return nil, supervisorapi.ErrShuttingDown
	}
	if existing := s.runs[spec.RunID]; existing != nil {
		return existing, nil
	}
	status := newRunStatus(spec)
	added := s.buildRun(spec, status)
	if err := added.saveSpec(); err != nil {
		return nil, errors.Join(fmt.Errorf("store spec of run %s: %w", spec.RunID, err), fsutil.RemoveAll(added.dir))
	}
	s.runs[spec.RunID] = added
	s.statuses[spec.RunID] = status
	s.markChangedLocked(spec.RunID)
	added.goroutines.Go(added.runLifecycle)
	return added, nil
}

// waitUntilCreated waits for the first containers of added. If that fails, it removes the run, so that the agent can retry.
func (s *server) waitUntilCreated(added *run) error {
	<-added.created
	if added.createErr != nil {
		return errors.Join(added.createErr, s.removeRun(added))
	}
	return nil
}

// removeRun stops, deletes and unregisters target. It is idempotent.
func (s *server) removeRun(target *run) error {
	runID := target.spec.RunID
	target.removeMu.Lock()
	defer target.removeMu.Unlock()
	if s.findRun(runID) != target {
		return nil
	}
	if err := target.stopAndDelete(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.runs, runID)
	delete(s.statuses, runID)
	s.markChangedLocked(runID)
	s.notifyIfIdleLocked()
	return nil
}

// publishStatus queues status for every session, unless its run has been removed.
func (s *server) publishStatus(status supervisorapi.RunStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runs[status.RunID] != nil {
		s.statuses[status.RunID] = status
		s.markChangedLocked(status.RunID)
	}
}

func (s *server) markChangedLocked(runID pod.RunID) {
	if len(s.sessions) == 0 {
		s.pendingStartCheck.Notify()
	}
	for agent := range s.sessions {
		agent.changedRuns[runID] = true
		agent.messagePending.Notify()
	}
}
