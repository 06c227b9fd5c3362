package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
)

// orphanWaitTimeout limits the wait for killed orphans at startup. Those that remain are blocked in the kernel, and run no code.
const orphanWaitTimeout = 3 * time.Second

// loadRuns registers the runs that an earlier supervisor stored, and adopts their processes. It deletes a run that has
// no intact copy of its spec or status; resumeRuns then kills its processes as orphans.
func (s *server) loadRuns() error {
	runsDir := s.getRunsDir()
	if err := os.MkdirAll(runsDir, 0o700); err != nil {
		return err
	}
	warnOnError(s.logger, "failed to delete runs of earlier boots", fsutil.RemoveAllExcept(filepath.Dir(runsDir), s.bootID))
	entries, err := os.ReadDir(runsDir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		runDir := filepath.Join(runsDir, entry.Name())
		err := s.loadRun(runDir)
		if err == nil {
			continue
		}
		if !errors.Is(err, fs.ErrNotExist) {
			s.logger.Warn("discarding corrupt run", "path", runDir, "error", err)
		}
		warnOnError(s.logger, "failed to delete run directory", fsutil.RemoveAll(runDir))
	}
	return nil
}

func (s *server) loadRun(runDir string) error {
	spec, specErr := runFile[supervisorapi.RunSpec]{path: filepath.Join(runDir, specFileName)}.loadValue()
	status, statusErr := runFile[supervisorapi.RunStatus]{path: filepath.Join(runDir, statusFileName)}.loadValue()
	if err := errors.Join(specErr, statusErr); err != nil {
		return err
	}
	if len(status.Tasks) != len(spec.Tasks) {
		return fmt.Errorf("task count mismatch: spec has %d, status has %d", len(spec.Tasks), len(status.Tasks))
	}
	status.BackfillRecentFailures()
	loaded := s.buildRun(spec, status)
	for i, loadedTask := range loaded.tasks {
		taskStatus := status.Tasks[i]
		if taskStatus.ProcessID != (process.ID{}) {
			loadedTask.mainProcess = s.host.AdoptProcess(taskStatus.ProcessID)
		}
		if hasAttempt(taskStatus.Phase) && taskStatus.Phase != supervisorapi.TaskCreating {
			err := loadedTask.driver.ReattachOutput(taskStatus.AttemptID, loadedTask.mainProcess)
			warnOnError(loadedTask.logger, "failed to reattach output", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runs[spec.RunID] = loaded
	s.statuses[spec.RunID] = status
	return nil
}

// resumeRuns removes orphaned attempts, and continues the loaded runs from their stored phases.
func (s *server) resumeRuns() {
	ctx, cancel := context.WithTimeout(context.Background(), orphanWaitTimeout)
	defer cancel()
	waitWithContext(ctx, func() { warnOnError(s.logger, "failed to remove orphaned attempts", s.removeOrphans()) })
	s.repairRuns()
	for _, loaded := range s.listRuns() {
		loaded.goroutines.Go(loaded.runLifecycle)
	}
}

// repairRuns restores the damaged files of all runs.
func (s *server) repairRuns() {
	for _, current := range s.listRuns() {
		warnOnError(current.logger, "failed to restore run files", s.repairFiles(current))
	}
}

// removeOrphans kills and removes the attempts that no task owns.
func (s *server) removeOrphans() error {
	// List before reading the statuses: a task records an attempt ID before it creates anything with that ID.
	attemptIDs, err := s.host.ListAttempts()
	if err != nil {
		return err
	}
	owned := s.listOwnedAttempts()
	slices.Sort(attemptIDs)
	orphanIDs := slices.DeleteFunc(slices.Compact(attemptIDs), func(attemptID string) bool { return owned[attemptID] })
	errs := make([]error, len(orphanIDs))
	var removals sync.WaitGroup
	for i, attemptID := range orphanIDs {
		removals.Go(func() { errs[i] = s.host.RemoveAttempt(attemptID) })
	}
	removals.Wait()
	return errors.Join(errs...)
}

func (s *server) listOwnedAttempts() map[string]bool {
	s.transferMu.Lock()
	defer s.transferMu.Unlock()
	owned := map[string]bool{}
	for _, current := range s.listRuns() {
		for _, status := range current.state.getStatus().Tasks {
			if hasAttempt(status.Phase) {
				owned[status.AttemptID] = true
			}
		}
	}
	return owned
}
