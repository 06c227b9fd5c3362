package supervisor

import (
	"context"
	"fmt"
	"maps"
	"os"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/platform/retry"
	"berth/internal/pod"
)

// The bounds of the exponential backoff between two runs of the starter that leave a start due.
const (
	initialStarterDelay = 250 * time.Millisecond
	maxStarterDelay     = time.Minute
)

// setPendingStart sets PendingStart on the run runID, and clears it on the pod's other runs. Run number 0 only clears.
func (s *server) setPendingStart(runID pod.RunID) error {
	for _, other := range s.listRuns() {
		if other.spec.RunID.Pod == runID.Pod && other.spec.RunID != runID && other.state.getStatus().PendingStart {
			other.state.updateStatus(func(status *supervisorapi.RunStatus) { status.PendingStart = false })
		}
	}
	if runID.RunNumber == 0 {
		return nil
	}
	target := s.findRun(runID)
	if target == nil {
		return fmt.Errorf("%s %s: %w", supervisorapi.MethodSetPendingStart, runID, supervisorapi.ErrRunNotFound)
	}
	target.state.updateStatus(func(status *supervisorapi.RunStatus) { status.PendingStart = status.Phase <= pod.RunStarted })
	return nil
}

// servePendingStarts runs the starter whenever a pending start is due and no agent is connected, until ctx is done.
//
// The supervisor does not start the run itself. Its volumes, its home and its route are the agent's work, and only the pod's
// record, read under the agent's lock, shows whether the run has been withdrawn.
func (s *server) servePendingStarts(ctx context.Context) {
	backoff := retry.NewBackoff(initialStarterDelay, maxStarterDelay)
	for ctx.Err() == nil {
		if !s.needsStarter() {
			backoff.Reset()
			select {
			case <-s.pendingStartCheck:
			case <-ctx.Done():
			}
			continue
		}
		s.logger.Info("no agent is connected; running the starter to finish an update")
		warnOnError(s.logger, "the starter failed; retrying with backoff", s.runStarter())
		s.waitForStarterRetry(ctx, backoff.Next())
	}
}

// waitForStarterRetry waits for delay. It returns early if the set of due starts changes, so that one pod whose start
// keeps failing does not delay another.
func (s *server) waitForStarterRetry(ctx context.Context, delay time.Duration) {
	timeout := time.After(delay)
	for failed := s.listDueStarts(); len(failed) > 0 && maps.Equal(failed, s.listDueStarts()); {
		select {
		case <-s.pendingStartCheck:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (s *server) needsStarter() bool {
	s.mu.Lock()
	isUnattended := len(s.sessions) == 0 && !s.exiting && s.shutdownPhase == ""
	s.mu.Unlock()
	return isUnattended && len(s.listDueStarts()) > 0
}

func (s *server) listDueStarts() map[pod.RunID]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	runsByPod := map[pod.Name][]supervisorapi.RunStatus{}
	for runID, status := range s.statuses {
		runsByPod[runID.Pod] = append(runsByPod[runID.Pod], status)
	}
	dueRuns := map[pod.RunID]bool{}
	for _, podRuns := range runsByPod {
		if due, found := supervisorapi.FindDueStart(podRuns); found {
			dueRuns[due.RunID] = true
		}
	}
	return dueRuns
}

// runStarter runs the supervisor's own binary, whose build ID cannot cause an upgrade, as the starter.
func (s *server) runStarter() error {
	binaryPath, err := supervisorapi.GetOwnBinaryPath()
	if err != nil {
		return err
	}
	argv := []string{binaryPath, supervisorapi.StarterSubcommand, "--" + supervisorapi.FlagStateDir + "=" + s.paths.StateDir}
	starter, err := s.host.StartHelper(process.Command{Argv: argv, Env: os.Environ(), Dir: s.paths.StateDir}, nil)
	if err != nil {
		return err
	}
	return starter.WaitOrKill(supervisorapi.StarterTimeout)
}
