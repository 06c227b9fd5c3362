// Package client is the agent's interface to the supervisor. It starts, connects to and upgrades the supervisor, sends it
// requests, and caches the status of its runs.
package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/state/layout"
)

// ErrUnavailable means that there is no connection to the supervisor. The request may or may not have taken effect.
var ErrUnavailable = errors.New("the supervisor is not running")

// The errors that the supervisor reports with a code. Test for them with errors.Is.
var (
	ErrNotRunning    = supervisorapi.ErrNotRunning
	ErrRunNotFound   = supervisorapi.ErrRunNotFound
	ErrShuttingDown  = supervisorapi.ErrShuttingDown
	ErrUnknownMethod = supervisorapi.ErrUnknownMethod
	ErrNotResponding = supervisorapi.ErrNotResponding
)

// Client is a connection to the supervisor and a cache of its status. Every request is safe to repeat.
type Client struct {
	paths    layout.Layout
	bootID   string
	onChange func(pod.Name)
	// upgradeRequested limits each agent to one upgrade. Its binary may have been replaced again since it started, and then
	// the build IDs never match.
	upgradeRequested bool
	disk             *diskMonitor
	// killSupervisor reports whether there was a process to kill.
	killSupervisor func() bool
	replacements   syncutil.Notifier
	// replaceMu is held during a kill, and guards replacing, which is set from then until the next connection.
	replaceMu sync.Mutex
	replacing bool
	// unreachable is set from a kill, or after stallTimeout without a connection, until the next connection.
	unreachable atomic.Bool

	mu sync.Mutex
	// conn is nil while the client is disconnected.
	conn *connection
	// connected is closed when conn is set, and replaced when conn is cleared or a shutdown begins.
	connected chan struct{}
	// runs is indexed by pod name and run number.
	runs     map[pod.Name]map[int]supervisorapi.RunStatus
	shutdown shutdownState
}

// New returns a disconnected Client. It calls onChange, with no lock held, for each pod whose status has changed.
func New(paths layout.Layout, bootID string, onChange func(pod.Name)) *Client {
	client := &Client{
		paths:          paths,
		bootID:         bootID,
		onChange:       onChange,
		connected:      make(chan struct{}),
		killSupervisor: func() bool { return killSupervisor(paths, bootID) },
		replacements:   syncutil.NewNotifier(),
		shutdown:       shutdownState{changed: make(chan struct{}), runs: map[pod.RunID]supervisorapi.RunStatus{}},
		runs:           map[pod.Name]map[int]supervisorapi.RunStatus{},
	}
	client.disk = &diskMonitor{describeFault: paths.DescribeDiskFault, onChange: client.notifyAllPods}
	return client
}

// GetHostFault describes a present fault of the host: a disk that cannot be written, or a supervisor that does not respond.
// It returns "" if there is none. When the result changes, the client calls onChange for every pod that has a run.
//
// If the supervisor has been silent, GetHostFault pings it, so that the result is never stale. It therefore blocks for up
// to stallTimeout at the beginning of a stall.
func (c *Client) GetHostFault() string {
	if fault := c.disk.getFault(); fault != "" {
		return fault
	}
	if !c.IsResponding() {
		return ErrNotResponding.Error()
	}
	return ""
}

// GetRuns returns the cached status of a pod's runs, by run number. The status may be stale if connected is false.
func (c *Client) GetRuns(name pod.Name) (runs map[int]supervisorapi.RunStatus, connected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.runs[name]), c.conn != nil && c.shutdown.phase == ""
}

// ListPods returns the pods that have at least one run.
func (c *Client) ListPods() []pod.Name {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.runs))
}

// ListTransferredDigests returns the content digests of earlier revisions that transferred processes still execute.
func (c *Client) ListTransferredDigests() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var digests []string
	for _, podRuns := range c.runs {
		for _, run := range podRuns {
			for _, task := range run.Tasks {
				if task.TransferredDigest != "" {
					digests = append(digests, task.TransferredDigest)
				}
			}
		}
	}
	return digests
}

// WaitUntilConnected blocks until the client is connected or ctx is done.
func (c *Client) WaitUntilConnected(ctx context.Context) error {
	c.mu.Lock()
	connected := c.connected
	c.mu.Unlock()
	select {
	case <-connected:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Client) getConnection() *connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.conn
}

// setConnected makes conn the current connection, and replaces the whole cache with its first message.
func (c *Client) setConnected(conn *connection, firstMessage supervisorapi.Message) {
	changedPods := map[pod.Name]bool{}
	c.mu.Lock()
	for name := range c.runs {
		changedPods[name] = true
	}
	if firstMessage.Shutdown == "" {
		clear(c.runs)
	}
	c.conn = conn
	c.unreachable.Store(false)
	close(c.connected)
	c.updateCacheLocked(firstMessage, changedPods)
	c.mu.Unlock()
	c.notifyChanges(changedPods)
}

// setDisconnected clears the current connection. The cache keeps the last known status.
func (c *Client) setDisconnected() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn = nil
	if c.shutdown.phase == "" {
		c.connected = make(chan struct{})
	} else {
		c.setShutdownPhaseLocked(supervisorapi.ShutdownStopped)
	}
}

func (c *Client) applyMessage(message supervisorapi.Message) {
	changedPods := map[pod.Name]bool{}
	c.mu.Lock()
	c.updateCacheLocked(message, changedPods)
	c.mu.Unlock()
	c.notifyChanges(changedPods)
}

// updateCacheLocked applies message to the cache, and adds the affected pods to changedPods.
func (c *Client) updateCacheLocked(message supervisorapi.Message, changedPods map[pod.Name]bool) {
	if message.Shutdown != "" {
		c.applyShutdownMessageLocked(message)
		return
	}
	for _, status := range message.Runs {
		status.BackfillRecentFailures()
		name := status.RunID.Pod
		changedPods[name] = true
		if c.runs[name] == nil {
			c.runs[name] = map[int]supervisorapi.RunStatus{}
		}
		c.runs[name][status.RunID.RunNumber] = status
	}
	for _, runID := range message.RemovedRuns {
		changedPods[runID.Pod] = true
		delete(c.runs[runID.Pod], runID.RunNumber)
		if len(c.runs[runID.Pod]) == 0 {
			delete(c.runs, runID.Pod)
		}
	}
}

func (c *Client) notifyAllPods() {
	for _, name := range c.ListPods() {
		c.onChange(name)
	}
}

func (c *Client) notifyChanges(changedPods map[pod.Name]bool) {
	for name := range changedPods {
		c.onChange(name)
	}
}
