// Package status is the module that publishes the status document as a guest attribute.
package status

import (
	"context"
	"time"

	"berth/internal/manager"
	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/internal/reconciler"
)

const (
	id = "status"
	// flushTimeout limits how long `berth wait` waits during an outage of the metadata server.
	flushTimeout = time.Minute
)

// Dependencies are the module's collaborators.
type Dependencies struct {
	Metadata  *metadata.Client
	Pods      *reconciler.Snapshots
	GetReport func() pod.Report
}

// Module is safe for concurrent use.
type Module struct {
	scope   manager.Scope
	enabled bool
	deps    Dependencies
	// publisher is nil if the module is disabled or there is no metadata server.
	publisher *metadata.Publisher
}

// New returns the module.
func New(modules *manager.Manager, enabled bool, deps Dependencies) *Module {
	m := &Module{scope: modules.NewScope(id), enabled: enabled, deps: deps}
	if enabled && deps.Metadata.IsAvailable() {
		m.publisher = metadata.NewPublisher(deps.Metadata, m.scope.Log(), m.scope.Track)
	}
	return m
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{
		ID: id, Description: "Publishes status in the guest attribute " + metadata.StatusAttribute, Enabled: &m.enabled, Setup: m.startPublisher,
	}
}

func (m *Module) startPublisher(context.Context, any) error {
	if m.publisher == nil {
		return nil
	}
	m.scope.Go(func(ctx context.Context) error {
		m.publisher.Run(ctx, m.deps.GetReport)
		return nil
	})
	m.scope.Go(m.notifyOnChange)
	return nil
}

func (m *Module) notifyOnChange(ctx context.Context) error {
	for ctx.Err() == nil {
		changed := m.deps.Pods.Changed()
		m.publisher.Notify()
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil
}

// Flush waits until the present status is published. An outage is not an error, because the caller needs its job's exit code.
func (m *Module) Flush(ctx context.Context, name pod.Name) error {
	if m.publisher == nil {
		return nil
	}
	flushCtx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	if err := m.publisher.Flush(flushCtx); err != nil && ctx.Err() == nil {
		m.scope.Log().Warn("guest attribute flush failed; returning from the wait anyway", "pod", name, "error", err)
	}
	return ctx.Err()
}
