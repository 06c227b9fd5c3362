package client

import (
	"context"
	"maps"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
)

// shutdownState is what the client knows of a shutdown of the machine. During one, the client behaves as if it were
// disconnected. The reconciler therefore neither replaces the stopped runs nor records them as failures.
type shutdownState struct {
	phase supervisorapi.ShutdownPhase
	// changed is closed and replaced when phase changes.
	changed chan struct{}
	// runs has the statuses that have arrived during the shutdown.
	runs map[pod.RunID]supervisorapi.RunStatus
}

// WatchShutdown returns the phase of the shutdown, and a channel that is closed when that changes.
func (c *Client) WatchShutdown() (supervisorapi.ShutdownPhase, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.shutdown.phase, c.shutdown.changed
}

// GetShutdownRuns returns the latest status of each run that has changed during the shutdown.
func (c *Client) GetShutdownRuns() map[pod.RunID]supervisorapi.RunStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.shutdown.runs)
}

// SetShutdownLimit tells the supervisor how long a shutdown may take. It also applies to a shutdown that has begun.
func (c *Client) SetShutdownLimit(limit time.Duration) error {
	return supervisorapi.WriteShutdownLimit(c.paths, limit)
}

// SetStopOrder tells the supervisor in which order a shutdown stops the pods.
func (c *Client) SetStopOrder(order pod.StopOrder) error {
	return supervisorapi.WriteStopOrder(c.paths, order)
}

// BeginShutdown makes the supervisor act as if the machine were shutting down. It does not wait for the runs to stop.
func (c *Client) BeginShutdown(ctx context.Context) error {
	return c.sendCommand(ctx, supervisorapi.Request{Method: supervisorapi.MethodBeginShutdown})
}

// FinishShutdown disconnects, which lets the supervisor exit and the shutdown continue.
func (c *Client) FinishShutdown() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		c.conn.closeSocket()
	}
}

func (c *Client) isShuttingDown() bool {
	phase, _ := c.WatchShutdown()
	return phase != ""
}

func (c *Client) applyShutdownMessageLocked(message supervisorapi.Message) {
	if c.shutdown.phase == "" {
		c.connected = make(chan struct{})
	}
	for _, status := range message.Runs {
		c.shutdown.runs[status.RunID] = status
	}
	c.setShutdownPhaseLocked(message.Shutdown)
}

func (c *Client) setShutdownPhaseLocked(phase supervisorapi.ShutdownPhase) {
	if phase != c.shutdown.phase {
		c.shutdown.phase = phase
		close(c.shutdown.changed)
		c.shutdown.changed = make(chan struct{})
	}
}
