// Package adopt is the module that takes over the running pods, and keeps the supervisor running and connected.
package adopt

import (
	"context"
	"errors"

	"berth/internal/manager"
	"berth/internal/pod"
)

const id = "adopt"

var errSupervisorHung = errors.New("the supervisor did not respond, and was replaced")

// Supervisor is the connection to the supervisor.
type Supervisor interface {
	ConnectIfRunning(ctx context.Context) error
	MaintainConnection(ctx context.Context) error
	Replacements() <-chan struct{}
	ListPods() []pod.Name
}

// Dependencies are the module's collaborators.
type Dependencies struct {
	Supervisor Supervisor
	// Rescan finds the runs that hold resources on the host.
	Rescan func() ([]pod.Name, error)
	// LoadRecords hands the stored records to the reconciler.
	LoadRecords func()
	RecordEvent func(pod.Event)
}

// Module adopts the pods of an earlier agent.
type Module struct {
	scope manager.Scope
	deps  Dependencies
}

// New returns the module.
func New(modules *manager.Manager, deps Dependencies) *Module {
	return &Module{scope: modules.NewScope(id), deps: deps}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Connects to the supervisor and takes over the running pods", BlockSetup: m.adoptPods}
}

func (m *Module) adoptPods(ctx context.Context, _ any) error {
	connectErr := m.deps.Supervisor.ConnectIfRunning(ctx)
	_, rescanErr := m.deps.Rescan()
	m.deps.LoadRecords()
	m.scope.Go(m.deps.Supervisor.MaintainConnection)
	m.scope.Go(m.reportReplacements)
	return manager.Degraded(errors.Join(connectErr, rescanErr))
}

// reportReplacements logs each replacement of a hung supervisor, and records an event for every pod that the new one has adopted.
func (m *Module) reportReplacements(ctx context.Context) error {
	for {
		select {
		case <-m.deps.Supervisor.Replacements():
		case <-ctx.Done():
			return nil
		}
		m.scope.Log().Error("replaced a supervisor that did not respond")
		m.scope.RecordFailure(errSupervisorHung)
		m.scope.RecordSuccess(0) // The replacement has succeeded, which clears the module's last error.
		for _, name := range m.deps.Supervisor.ListPods() {
			m.deps.RecordEvent(pod.Event{Pod: name, Kind: pod.EventRepaired, Message: errSupervisorHung.Error()})
		}
	}
}
