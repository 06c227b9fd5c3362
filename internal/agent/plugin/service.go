package plugin

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"berth/internal/api/pluginpb"
)

var errNotStarted = errors.New("not started")

// service implements pluginpb.GuestAgentPluginServer.
type service struct {
	pluginpb.UnimplementedGuestAgentPluginServer
	opts Options
	// processCtx is the parent context of every agent that the service starts.
	processCtx  context.Context
	reportCalls singleflight.Group

	mu sync.Mutex
	// cancelLoop cancels the current runAgentLoop. It is nil before Start and after Stop.
	cancelLoop context.CancelFunc
	// loopDone is closed when the most recent runAgentLoop has returned.
	loopDone chan struct{}
	// agent and startErr are the state that GetStatus reports. Either may be nil.
	agent    Agent
	startErr error
}

func newService(processCtx context.Context, opts Options) *service {
	s := &service{opts: opts, processCtx: processCtx, loopDone: make(chan struct{}), startErr: errNotStarted}
	close(s.loopDone)
	return s
}

// Start starts the agent in the background. It is idempotent. It ignores the state directory in the request, because the
// guest agent may delete that directory.
func (s *service) Start(context.Context, *pluginpb.StartRequest) (*pluginpb.StartResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancelLoop != nil {
		return &pluginpb.StartResponse{}, nil
	}
	ctx, cancel := context.WithCancel(s.processCtx)
	previousLoopDone := s.loopDone
	loopDone := make(chan struct{})
	s.cancelLoop = cancel
	s.loopDone = loopDone
	s.startErr = nil
	go func() {
		defer close(loopDone)
		<-previousLoopDone
		s.runAgentLoop(ctx)
	}()
	return &pluginpb.StartResponse{}, nil
}

// Stop stops the agent and leaves the pods running. It ignores the Cleanup field, because an upgrade also sets it.
func (s *service) Stop(ctx context.Context, _ *pluginpb.StopRequest) (*pluginpb.StopResponse, error) {
	// Any local user can connect to a TCP port, so Stop has no effect there. The guest agent kills the process after Stop,
	// which is safe.
	if s.opts.Protocol != protocolTCP {
		s.stopAgent(ctx)
	}
	return &pluginpb.StopResponse{}, nil
}

// Apply is a no-op: pods come from metadata, and settings from the config file.
func (s *service) Apply(context.Context, *pluginpb.ApplyRequest) (*pluginpb.ApplyResponse, error) {
	return &pluginpb.ApplyResponse{}, nil
}

// stopAgent cancels runAgentLoop and waits for it, for at most StopTimeout and not past the deadline of ctx.
func (s *service) stopAgent(ctx context.Context) {
	s.mu.Lock()
	if s.cancelLoop != nil {
		s.cancelLoop()
	}
	s.cancelLoop = nil
	s.agent = nil
	s.startErr = errNotStarted
	loopDone := s.loopDone
	s.mu.Unlock()

	timeout := StopTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)*9/10) // The response must arrive before the deadline.
	}
	select {
	case <-loopDone:
	case <-time.After(timeout):
	}
}

// runAgentLoop runs an agent until ctx is done, and retries a failed start with backoff.
func (s *service) runAgentLoop(ctx context.Context) {
	backoff := newRetryBackoff()
	var previousErr error
	for ctx.Err() == nil {
		err := s.recoverPanic(func() error { return s.runAgentOnce(ctx, previousErr) })
		if ctx.Err() != nil {
			return
		}
		if previousErr == nil || previousErr.Error() != err.Error() { // A repeated error is logged once.
			s.opts.Logger.Error("agent failed to start; retrying with backoff", "error", err)
		}
		previousErr = err
		s.publishState(ctx, nil, err)
		backoff.Sleep(ctx)
	}
}

// runAgentOnce creates and runs one agent, until its start fails or ctx is done. GetStatus keeps reporting previousErr
// until the agent has started.
func (s *service) runAgentOnce(ctx context.Context, previousErr error) error {
	agent, err := s.opts.NewAgent()
	if err != nil {
		return err
	}
	s.publishState(ctx, agent, previousErr)
	return RunAgent(ctx, agent, func() { s.publishState(ctx, agent, nil) })
}

// publishState sets the state that GetStatus reports. It does nothing if ctx is done, so a stopped loop cannot overwrite
// the state of its successor.
func (s *service) publishState(ctx context.Context, agent Agent, startErr error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() == nil {
		s.agent = agent
		s.startErr = startErr
	}
}

// recoverPanic calls fn, and converts a panic to a logged error.
func (s *service) recoverPanic(fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
			s.opts.Logger.Error("agent panicked", "panic", value, "stack", string(debug.Stack()))
		}
	}()
	return fn()
}
