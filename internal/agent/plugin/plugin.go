// Package plugin implements the gRPC service through which the Compute Engine guest agent starts, stops and monitors Berth.
//
// The guest agent starts before sshd and waits for its plugins, so every RPC returns promptly. If the agent fails to start,
// GetStatus reports the error and the start is retried indefinitely. No RPC changes or stops a pod.
package plugin

import (
	"context"
	"log/slog"
	"time"

	"berth/internal/platform/retry"
	"berth/internal/pod"
)

const (
	// StopTimeout limits Agent.Stop.
	StopTimeout = 5 * time.Second

	initialRetryDelay = 100 * time.Millisecond
	maxRetryDelay     = 5 * time.Second
)

// Agent is the process logic that the plugin runs. Start and Stop are each called once, and Stop also if Start fails.
type Agent interface {
	Start(ctx context.Context) error
	// EarlyDone reports whether the modules of the early stage have completed their setup.
	EarlyDone() bool
	Report() pod.Report
	Stop(ctx context.Context)
}

// Options configures Serve.
type Options struct {
	// Protocol and Address are the values of the flags that the guest agent passes.
	Protocol string
	Address  string
	// NewAgent is called for each start attempt, so that a corrected config file takes effect.
	NewAgent func() (Agent, error)
	Logger   *slog.Logger
}

// RunAgent starts agent, calls onStarted, and stops agent when ctx is done. It returns an error only if the start fails.
func RunAgent(ctx context.Context, agent Agent, onStarted func()) error {
	defer func() {
		stopCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), StopTimeout)
		defer cancel()
		agent.Stop(stopCtx)
	}()
	if err := agent.Start(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	if ctx.Err() == nil {
		onStarted()
	}
	<-ctx.Done()
	return nil
}

// newRetryBackoff returns the backoff between attempts to listen or to start the agent.
func newRetryBackoff() *retry.Backoff { return retry.NewBackoff(initialRetryDelay, maxRetryDelay) }
