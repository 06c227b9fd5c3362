package supervisor

import (
	"context"
	"sync"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/syncutil"
	"berth/internal/resource/volume"
)

const (
	// minShutdownReserve is the least part of the shutdown limit that is kept for the flush and for the rest of the system.
	minShutdownReserve = 10 * time.Second
	// shutdownPollInterval is how often a shutdown reads its limit, which a late preemption notice lowers.
	shutdownPollInterval = 250 * time.Millisecond
	// shutdownFlushTimeout limits the wait for the agent, the log commands and the disks after the runs have stopped.
	shutdownFlushTimeout = 15 * time.Second
)

// cutoff is a context that ends a kind of work when a shutdown is running out of time.
type cutoff struct {
	context.Context
	cancel context.CancelFunc
}

func newCutoff() cutoff {
	ctx, cancel := context.WithCancel(context.Background())
	return cutoff{Context: ctx, cancel: cancel}
}

// shutdownCutoffs override the grace periods of all runs, including those of stops that began before the shutdown.
type shutdownCutoffs struct {
	// handlers ends preStop handlers and stop scripts, so that the processes still get their stop signal.
	handlers cutoff
	// mainTasks kills every task that is not a sidecar, and sidecars kills the rest.
	mainTasks, sidecars cutoff
	// supervisor ends all waiting.
	supervisor cutoff
}

func newShutdownCutoffs() *shutdownCutoffs {
	return &shutdownCutoffs{handlers: newCutoff(), mainTasks: newCutoff(), sidecars: newCutoff(), supervisor: newCutoff()}
}

// computeShutdownReserve returns the part of limit that remains when the containers are killed.
func computeShutdownReserve(limit time.Duration) time.Duration {
	return max(minShutdownReserve, limit/6)
}

// cancelDue cancels the cutoffs that are due at elapsed, in a shutdown that may take limit. Of a limit of 30 s, they are at 18,
// 20, 22 and 27 s. A limit of 0 cancels none.
func (c *shutdownCutoffs) cancelDue(elapsed, limit time.Duration) {
	reserve := computeShutdownReserve(limit)
	for _, step := range []struct {
		cutoff    cutoff
		remaining time.Duration
	}{
		{c.handlers, reserve + minKillDelay}, {c.mainTasks, reserve}, {c.sidecars, reserve - minKillDelay}, {c.supervisor, reserve * 3 / 10},
	} {
		if limit > 0 && limit-elapsed <= step.remaining {
			step.cutoff.cancel()
		}
	}
}

// runShutdown stops every run, dependents first, unmounts the disks, and lets the agent export the last logs and status, all within
// the limit.
func (s *server) runShutdown() {
	ctx := s.cutoffs.supervisor
	defer ctx.cancel()

	s.setShutdownPhase(supervisorapi.ShutdownStopping)
	runs := s.listRuns()
	shutdown := newOrderedShutdown(supervisorapi.ReadStopOrder(s.paths), runs)
	go s.enforceShutdownLimit(ctx, shutdown)
	var cleanups sync.WaitGroup
	for _, current := range runs {
		cleanups.Go(current.goroutines.Wait)
	}
	waitWithContext(ctx, func() { shutdown.stopPods(ctx) })

	s.setShutdownPhase(supervisorapi.ShutdownStopped)
	flushCtx, cancel := context.WithTimeout(ctx, shutdownFlushTimeout)
	defer cancel()
	cleanups.Go(func() {
		warnOnError(s.logger, "failed to unmount disks", volume.UnmountDisks(flushCtx, s.paths.RunDir))
	})
	waitWithContext(flushCtx, cleanups.Wait)
	s.waitForAgentsToDisconnect(flushCtx)
}

func (s *server) enforceShutdownLimit(ctx context.Context, shutdown orderedShutdown) {
	for startedAt := s.clock.Now(); syncutil.Sleep(ctx, shutdownPollInterval); {
		elapsed, limit := s.clock.Since(startedAt), supervisorapi.ReadShutdownLimit(s.paths)
		shutdown.cancelDue(elapsed, limit)
		s.cutoffs.cancelDue(elapsed, limit)
	}
}

// setShutdownPhase announces phase. An agent receives it no later than any status change that follows.
func (s *server) setShutdownPhase(phase supervisorapi.ShutdownPhase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shutdownPhase = phase
	for agent := range s.sessions {
		agent.messagePending.Notify()
	}
}

func (s *server) waitForAgentsToDisconnect(ctx context.Context) {
	for s.hasSessions() && ctx.Err() == nil {
		select {
		case <-s.sessionEnded:
		case <-ctx.Done():
		}
	}
}

func (s *server) hasSessions() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sessions) > 0
}

// waitWithContext calls wait, and returns when that does or ctx is done.
func waitWithContext(ctx context.Context, wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		wait()
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
