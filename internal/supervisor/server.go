package supervisor

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/clock"
	"berth/internal/platform/localsock"
	"berth/internal/platform/process"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/state/diskreserve"
	"berth/internal/state/layout"
	"berth/internal/supervisor/driver"
	"berth/internal/supervisor/logforward"
)

const (
	// firstConnectionTimeout is how long a supervisor without runs waits for the agent that started it.
	firstConnectionTimeout = 30 * time.Second
	acceptRetryDelay       = time.Second
)

// processHost creates and finds the processes of all runs. *driver.Host implements it.
type processHost interface {
	logforward.Host
	NewDriver(config driver.Config) driver.Driver
	AdoptProcess(id process.ID) driver.Process
	ListAttempts() ([]string, error)
	RemoveAttempt(attemptID string) error
}

// server owns the runs of one agent and the connections from it.
type server struct {
	platformState
	logger  *slog.Logger
	paths   layout.Layout
	bootID  string
	buildID string
	host    processHost
	clock   *clock.Clock
	faults  *faultDetector
	// transferMu is held during a process transfer, so that removeOrphans finds the attempt in one of the two tasks.
	transferMu sync.Mutex
	// idle is notified when there is no run and no session.
	idle syncutil.Notifier
	// pendingStartCheck is notified when a pending start may have become due.
	pendingStartCheck syncutil.Notifier
	// shutdownRequested is notified by MethodBeginShutdown, and sessionEnded when an agent disconnects.
	shutdownRequested, sessionEnded syncutil.Notifier
	cutoffs                         *shutdownCutoffs

	// mu may be locked while a runState is locked, but not in the opposite order.
	mu   sync.Mutex
	runs map[pod.RunID]*run
	// statuses has the last published status of each run.
	statuses      map[pod.RunID]supervisorapi.RunStatus
	sessions      map[*session]bool
	shutdownPhase supervisorapi.ShutdownPhase
	// exiting is set when an idle server has decided to exit.
	exiting bool
}

func newServer(logger *slog.Logger, opts options, host processHost) *server {
	return &server{
		logger:  logger,
		paths:   opts.paths,
		bootID:  opts.bootID,
		buildID: supervisorapi.GetBuildID(),
		host:    host,
		clock:   opts.clock,
		faults: &faultDetector{
			clock: opts.clock, describeDiskFault: opts.paths.DescribeDiskFault,
			releaseDiskReserve: func() { diskreserve.New(opts.paths.StateDir).ReleaseIfFull(diskreserve.ForRestart) },
		},
		pendingStartCheck: syncutil.NewNotifier(),
		shutdownRequested: syncutil.NewNotifier(),
		sessionEnded:      syncutil.NewNotifier(),
		cutoffs:           newShutdownCutoffs(),
		idle:              syncutil.NewNotifier(),
		runs:              map[pod.RunID]*run{},
		statuses:          map[pod.RunID]supervisorapi.RunStatus{},
		sessions:          map[*session]bool{},
	}
}

// listenAndServe recovers the stored runs and serves agents until the server is idle or signalCtx is done.
func (s *server) listenAndServe(signalCtx context.Context) error {
	listener, err := localsock.Listen(s.paths.SupervisorDir(), supervisorapi.SocketName)
	if err != nil {
		return err
	}
	defer listener.Close()
	// ctx is independent of signalCtx because processes must be reaped during runShutdown. It ends before the listener closes.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	warnOnError(s.logger, "failed to share the steady clock with the agent", s.clock.LoadAnchor())
	if err := s.loadRuns(); err != nil {
		return fmt.Errorf("recover runs: %w", err)
	}
	s.finishAdoption(ctx)
	s.resumeRuns()
	go s.acceptConnections(ctx, listener)
	go s.servePendingStarts(ctx)

	noAgentConnected := time.After(firstConnectionTimeout)
	for {
		select {
		case <-signalCtx.Done():
			if s.detectSystemShutdown(signalCtx) {
				s.runShutdown()
			}
			return nil
		case <-s.shutdownRequested:
			s.runShutdown()
			return nil
		case <-noAgentConnected:
		case <-s.idle:
		}
		if s.shutdownIfIdle() {
			s.removeHostResources()
			return nil
		}
	}
}

func (s *server) acceptConnections(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			s.logger.Warn("failed to accept connection", "error", err)
			time.Sleep(acceptRetryDelay) // the usual cause is EMFILE
			continue
		}
		go s.serveConnection(conn)
	}
}

func (s *server) isIdleLocked() bool { return len(s.runs) == 0 && len(s.sessions) == 0 }

func (s *server) notifyIfIdleLocked() {
	if s.isIdleLocked() {
		s.idle.Notify()
	}
}

// shutdownIfIdle reports whether the server is idle. If it is, it rejects all further connections and runs.
func (s *server) shutdownIfIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exiting = s.isIdleLocked()
	return s.exiting
}

// warnOnError logs err with message, unless err is nil.
func warnOnError(logger *slog.Logger, message string, err error) {
	if err != nil {
		logger.Warn(message, "error", err) //nolint:sloglint // Every caller passes a constant.
	}
}
