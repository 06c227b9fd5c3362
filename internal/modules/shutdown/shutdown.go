// Package shutdown is the module that handles a preemption notice and a shutdown of the machine. The supervisor stops the pods,
// and then keeps the machine up until this module has exported their last logs and status.
package shutdown

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/manager"
	"berth/internal/metadata"
	"berth/internal/pod"
)

const (
	id = "shutdown"
	// flushTimeout matters only if the supervisor's own, shorter timeout does not end the agent.
	flushTimeout = 30 * time.Second
)

// Supervisor is the part of the supervisor client that the module uses.
type Supervisor interface {
	WaitUntilConnected(ctx context.Context) error
	SetShutdownLimit(limit time.Duration) error
	BeginShutdown(ctx context.Context) error
	WatchShutdown() (supervisorapi.ShutdownPhase, <-chan struct{})
	GetShutdownRuns() map[pod.RunID]supervisorapi.RunStatus
	FinishShutdown()
}

// Flusher is a module that buffers data about pods.
type Flusher interface {
	Flush(ctx context.Context, name pod.Name) error
}

// Dependencies are the module's collaborators.
type Dependencies struct {
	Metadata   *metadata.Client
	Supervisor Supervisor
	// GetReport returns the status document, in which no pod changes during a shutdown.
	GetReport   func() pod.Report
	RecordEvent func(pod.Event)
	// ToWall converts a steady time for users.
	ToWall func(time.Time) time.Time
}

// Module is safe for concurrent use.
type Module struct {
	scope     manager.Scope
	deps      Dependencies
	flushers  []Flusher
	preempted atomic.Bool
}

// New returns the module.
func New(modules *manager.Manager, deps Dependencies) *Module {
	return &Module{scope: modules.NewScope(id), deps: deps}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Watches for a preemption, and flushes logs and status at shutdown", Setup: m.startWatches}
}

// AddFlusher makes a shutdown wait for flusher. Call it before the setup.
func (m *Module) AddFlusher(flusher Flusher) { m.flushers = append(m.flushers, flusher) }

// IsImminent reports whether the VM has a preemption notice or is shutting down.
func (m *Module) IsImminent() bool {
	phase, _ := m.deps.Supervisor.WatchShutdown()
	return phase != "" || m.preempted.Load()
}

func (m *Module) startWatches(context.Context, any) error {
	if m.deps.Metadata.IsAvailable() {
		m.scope.Go(m.handlePreemption)
	}
	m.scope.Go(m.handleShutdown)
	return nil
}

// handlePreemption leaves the pods running if the supervisor can see the shutdown begin, because the notice may come early to
// let a load balancer drain the VM.
func (m *Module) handlePreemption(ctx context.Context) error {
	if !m.preempted.Load() {
		m.scope.RecordFailure(m.deps.Supervisor.SetShutdownLimit(metadata.ShutdownLimit))
		if err := m.deps.Metadata.WaitForPreemption(ctx); err != nil {
			return err
		}
		m.preempted.Store(true)
		m.scope.Log().Warn("the VM is being preempted")
		m.scope.RecordFailure(m.deps.Supervisor.SetShutdownLimit(metadata.PreemptionShutdownLimit))
	}
	if supervisorapi.DetectsShutdown() {
		return nil
	}
	if err := m.deps.Supervisor.WaitUntilConnected(ctx); err != nil {
		return err
	}
	return m.deps.Supervisor.BeginShutdown(ctx)
}

func (m *Module) handleShutdown(ctx context.Context) error {
	if err := m.waitForPhase(ctx, func(phase supervisorapi.ShutdownPhase) bool { return phase != "" }); err != nil {
		return err
	}
	for _, status := range m.deps.GetReport().Pods {
		if isInterrupted(status) {
			m.deps.RecordEvent(pod.Event{Pod: status.Name, Kind: pod.EventStopped, RevisionHash: status.RevisionHash, Message: m.describeCause()})
		}
	}
	if err := m.waitForPhase(ctx, func(phase supervisorapi.ShutdownPhase) bool { return phase == supervisorapi.ShutdownStopped }); err != nil {
		return err
	}
	m.flushPods(ctx)
	m.deps.Supervisor.FinishShutdown()
	return nil
}

func (m *Module) waitForPhase(ctx context.Context, predicate func(supervisorapi.ShutdownPhase) bool) error {
	for {
		phase, changed := m.deps.Supervisor.WatchShutdown()
		if predicate(phase) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *Module) flushPods(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	var flushes sync.WaitGroup
	for _, status := range m.deps.GetReport().Pods {
		for _, flusher := range m.flushers {
			flushes.Go(func() { m.scope.RecordFailure(flusher.Flush(ctx, status.Name)) })
		}
	}
	flushes.Wait()
}
