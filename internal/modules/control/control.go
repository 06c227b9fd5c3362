// Package control is the module that serves the requests of the berth command.
package control

import (
	"context"
	"errors"
	"net/netip"

	"golang.org/x/sync/errgroup"

	"berth/internal/api/control"
	"berth/internal/manager"
	"berth/internal/platform/localsock"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/reconciler"
	"berth/internal/reconciler/access"
	"berth/internal/state/layout"
)

// ID identifies the module.
const ID = "control"

// Flusher is a module that buffers data about pods. `berth wait` returns only after every Flusher has.
type Flusher interface {
	// Flush returns when powering off the VM would lose nothing that the module holds about the pod. It must time out.
	Flush(ctx context.Context, name pod.Name) error
}

// Dependencies are the module's collaborators.
type Dependencies struct {
	Reconciler        *reconciler.Reconciler
	Pods              *reconciler.Snapshots
	GetReport         func() pod.Report
	GetAddress        func(pod.RunID) netip.Addr
	Prune             func(ctx context.Context, request control.PruneRequest) (control.PruneResult, error)
	Pull              func(ctx context.Context, request control.PullRequest) ([]string, error)
	WaitForSupervisor func(ctx context.Context) error
	Usage             control.UsageBackend
	Access            *access.Service
}

// Module serves the control socket.
type Module struct {
	scope    manager.Scope
	stateDir string
	backend  *backend
}

// New returns the module.
func New(modules *manager.Manager, stateDir string, deps Dependencies) *Module {
	details := &detailsReader{pods: deps.Pods, getAddress: deps.GetAddress}
	server := &backend{Reconciler: deps.Reconciler, UsageBackend: deps.Usage, deps: deps, details: details}
	return &Module{scope: modules.NewScope(ID), stateDir: stateDir, backend: server}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{
		ID: ID, Description: "Serves the berth command, on a socket that only the administrator can open", Setup: m.startServer,
	}
}

// AddFlusher makes `berth wait` wait for flusher. Call it before the setup.
func (m *Module) AddFlusher(flusher Flusher) {
	m.backend.flushers = append(m.backend.flushers, flusher)
}

// startServer fails only if it can create none of the sockets.
func (m *Module) startServer(context.Context, any) error {
	if err := m.backend.deps.Access.ResumeSessions(); err != nil {
		m.scope.Log().Warn("cannot resume the sessions of berth cp and berth debug", "error", err)
	}
	dirs := layout.ListSocketDirs(m.stateDir)
	var errs []error
	for _, dir := range dirs {
		listener, err := localsock.Listen(dir, control.SocketName)
		if err != nil {
			m.scope.Log().Warn("cannot create a control socket", "error", err)
			errs = append(errs, err)
			continue
		}
		m.scope.Go(func(ctx context.Context) error { return control.Serve(ctx, listener, m.backend) })
	}
	if len(errs) < len(dirs) {
		return nil
	}
	return errors.Join(errs...)
}

// backend implements control.Backend. The methods that it does not define are those of the embedded fields.
type backend struct {
	*reconciler.Reconciler
	control.UsageBackend
	deps     Dependencies
	details  *detailsReader
	flushers []Flusher
}

func (b *backend) Report() pod.Report { return b.details.addDetails(b.deps.GetReport()) }

func (b *backend) Changed() <-chan struct{} { return b.deps.Pods.Changed() }

func (b *backend) WaitForSupervisor(ctx context.Context) error { return b.deps.WaitForSupervisor(ctx) }

func (b *backend) Prune(ctx context.Context, request control.PruneRequest) (control.PruneResult, error) {
	return b.deps.Prune(ctx, request)
}

func (b *backend) Pull(ctx context.Context, request control.PullRequest) ([]string, error) {
	return b.deps.Pull(ctx, request)
}

func (b *backend) Exec(ctx context.Context, request control.ExecRequest) (process.Command, error) {
	return b.deps.Access.Exec(ctx, request)
}

func (b *backend) OpenSession(ctx context.Context, name pod.Name, request control.SessionRequest) (control.Session, error) {
	return b.deps.Access.OpenSession(ctx, name, request)
}

func (b *backend) Flush(ctx context.Context, name pod.Name) error {
	var group errgroup.Group
	for _, flusher := range b.flushers {
		group.Go(func() error { return flusher.Flush(ctx, name) })
	}
	return group.Wait()
}
