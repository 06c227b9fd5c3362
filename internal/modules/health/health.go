// Package health is the module that runs the pods' probes and serves the health endpoint for a load balancer.
package health

import (
	"context"
	"net/netip"

	"berth/internal/manager"
	"berth/internal/modules/health/healthz"
	"berth/internal/platform/clock"
	"berth/internal/pod"
	"berth/internal/reconciler"
	"berth/internal/reconciler/prober"
)

const id = "health"

// Dependencies are the module's collaborators.
type Dependencies struct {
	Clock      *clock.Clock
	Pods       *reconciler.Snapshots
	EnqueuePod func(pod.Name)
	// CanServe is false while the host must get no traffic, whatever the state of its pods.
	CanServe func() bool
	// OpenPort opens a port in the host's firewall.
	OpenPort func(address netip.AddrPort) (closePort func() error, err error)
}

// Module provides the methods of its Prober.
type Module struct {
	*prober.Prober
	scope   manager.Scope
	address string
	deps    Dependencies
}

// New returns the module. If address is empty, no endpoint is served.
func New(modules *manager.Manager, address string, deps Dependencies) *Module {
	m := &Module{scope: modules.NewScope(id), address: address, deps: deps}
	m.Prober = prober.New(deps.Clock, prober.Callbacks{OnStateChange: deps.EnqueuePod, OnResult: m.countProbe})
	return m
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{
		ID: id, Description: "Probes containers, and answers a load balancer's health checks",
		Setup: m.startEndpoint, Quit: func(context.Context) { m.Close() },
	}
}

// countProbe counts a probe as completed work whatever its result, which describes the application and not the module.
func (m *Module) countProbe(result prober.Result) { m.scope.RecordSuccess(result.Duration) }

func (m *Module) startEndpoint(context.Context, any) error {
	if m.address != "" {
		handler := healthz.NewHandler(m.listServices, m.isDraining)
		m.scope.Go(func(ctx context.Context) error { return healthz.Serve(ctx, m.address, handler, m.deps.OpenPort) })
	}
	return nil
}

// listServices returns the status of every pod that is not a job, or none if the host cannot serve.
func (m *Module) listServices() []pod.Status {
	if !m.deps.CanServe() {
		return nil
	}
	var statuses []pod.Status
	for _, snapshot := range m.deps.Pods.List() {
		if current := snapshot.Record.Current; current == nil || !current.Spec.Job {
			statuses = append(statuses, snapshot.Status)
		}
	}
	return statuses
}

func (m *Module) isDraining(name pod.Name) bool {
	snapshot, exists := m.deps.Pods.Get(name)
	return exists && snapshot.Record.IsDraining()
}
