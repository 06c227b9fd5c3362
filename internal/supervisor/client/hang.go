package client

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// HangTimeout is how long a supervisor may be silent before the client kills it. Pods are unaffected by that.
	HangTimeout = 10 * time.Second
	// silenceStep is the most that one pause of the agent, or of the whole machine, adds to a measured silence.
	silenceStep = time.Second
)

// IsResponding reports whether the supervisor works. A restart of the supervisor that takes less than stallTimeout does not
// count against that. Like GetHostFault, it blocks for up to stallTimeout at the beginning of a stall.
func (c *Client) IsResponding() bool {
	if conn := c.getConnection(); conn != nil {
		return !conn.stalls.isStalled()
	}
	return !c.unreachable.Load()
}

// WasStalledSince reports whether the supervisor was slow or absent at any known time since start, a reading of time.Now. A
// process that was blocked in a write of its output meanwhile is not at fault.
func (c *Client) WasStalledSince(start time.Time) bool {
	conn := c.getConnection()
	return conn == nil || conn.openedAt.After(start) || conn.stalls.wasSlowSince(start)
}

// Replacements returns a channel that receives when the client has connected to the successor of a supervisor that it has
// killed. It supports one receiver.
func (c *Client) Replacements() <-chan struct{} { return c.replacements }

// replaceSupervisor kills the supervisor. That closes its socket, and MaintainConnection then starts the next one.
func (c *Client) replaceSupervisor() {
	c.replaceMu.Lock()
	defer c.replaceMu.Unlock()
	c.unreachable.Store(true)
	if c.killSupervisor() {
		c.replacing = true
	}
}

// connectOrReplace calls connectOrSpawn, and replaces a supervisor that keeps it from succeeding: one that accepts the
// connection and sends nothing, or that holds the lock and does not listen.
func (c *Client) connectOrReplace(ctx context.Context) error {
	watchCtx, stopWatch := context.WithCancel(ctx)
	var watch sync.WaitGroup
	watch.Go(func() { c.watchConnect(watchCtx) })
	err := c.connectOrSpawn(ctx)
	stopWatch()
	watch.Wait()
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrShuttingDown) {
		c.replaceSupervisor()
	}
	c.replaceMu.Lock()
	defer c.replaceMu.Unlock()
	c.unreachable.Store(err != nil)
	if err == nil && c.replacing {
		c.replacing = false
		c.replacements.Notify()
	}
	return err
}

// watchConnect replaces the supervisor until ctx is done. The timeout doubles each time, so that a supervisor whose recovery is
// merely slow gets to finish it.
func (c *Client) watchConnect(ctx context.Context) {
	if !waitInSteps(ctx.Done(), stallTimeout) {
		return
	}
	c.unreachable.Store(true)
	for timeout := HangTimeout - stallTimeout; waitInSteps(ctx.Done(), timeout); timeout *= 2 {
		c.replaceSupervisor()
	}
}

// waitInSteps reports whether this process has run for duration before done was closed.
func waitInSteps(done <-chan struct{}, duration time.Duration) bool {
	for range duration / silenceStep {
		select {
		case <-done:
			return false
		case <-time.After(silenceStep):
		}
	}
	return true
}
