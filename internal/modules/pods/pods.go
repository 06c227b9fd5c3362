// Package pods is the module that watches metadata and runs the reconciler.
package pods

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"

	"berth/internal/intent"
	"berth/internal/manager"
	"berth/internal/metadata"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/reconciler"
)

// ID is the module's ID. The reconciler counts its work under it.
const ID = "pods"

const (
	// resyncInterval is how often the records are compared with the host when no event occurs.
	resyncInterval = 30 * time.Second
	// identityTimeout is how long the first reconcile waits to learn whether the stored records belong to this VM.
	identityTimeout = time.Second
	// releaseMemoryInterval is the longest time between two calls of releaseMemory.
	releaseMemoryInterval = time.Hour
)

// Dependencies are the module's collaborators.
type Dependencies struct {
	Metadata   *metadata.Client
	Intents    *intent.Cache
	Reconciler *reconciler.Reconciler
	Pods       *reconciler.Snapshots
	// SetIdentity stores the VM's identity, when the metadata server has returned it.
	SetIdentity func(metadata.Identity)
	EnqueuePod  func(pod.Name)
	// ListDeclaredPods returns the pods that a source declares, including those of applications.
	ListDeclaredPods func() []pod.Name
	// DeployResults triggers the release of unused memory.
	DeployResults <-chan struct{}
}

// Module runs the reconciler.
type Module struct {
	scope manager.Scope
	deps  Dependencies
	// identified is closed when the VM's identity is known, or there is no metadata server.
	identified chan struct{}
}

// New returns the module.
func New(modules *manager.Manager, deps Dependencies) *Module {
	return &Module{scope: modules.NewScope(ID), deps: deps, identified: make(chan struct{})}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: ID, Description: "Watches metadata, and runs, updates, rolls back and removes pods", Setup: m.startLoops}
}

func (m *Module) startLoops(context.Context, any) error {
	if m.deps.Metadata.IsAvailable() {
		m.scope.Go(func(ctx context.Context) error {
			return m.watchMetadata(ctx, metadata.ScopeInstance, pod.SourceInstance)
		})
		m.scope.Go(func(ctx context.Context) error { return m.watchMetadata(ctx, metadata.ScopeProject, pod.SourceProject) })
		m.scope.Go(m.fetchIdentity)
	} else {
		close(m.identified)
	}
	m.scope.Go(m.runReconciler)
	m.scope.Go(m.runResyncLoop)
	m.scope.RunPeriodically(releaseMemoryInterval, m.deps.DeployResults, releaseMemory)
	return nil
}

func (m *Module) watchMetadata(ctx context.Context, scope metadata.Scope, source pod.Source) error {
	failing := false
	onSnapshot := func(attributes map[string]string) {
		if failing {
			m.scope.Log().Info("metadata is readable again", "scope", scope)
		}
		failing = false
		m.deps.Intents.SetSnapshot(source, attributes)
	}
	onError := func(err error) {
		if !failing {
			m.scope.Log().Warn("cannot read metadata; running pods are unaffected, and no new pod starts, including from Consul",
				"scope", scope, "error", err)
		}
		failing = true
		m.scope.RecordFailure(err)
	}
	return m.deps.Metadata.Watch(ctx, scope, onSnapshot, onError)
}

func (m *Module) fetchIdentity(ctx context.Context) error {
	identity, err := m.deps.Metadata.GetIdentity(ctx)
	if err != nil {
		return err
	}
	m.deps.SetIdentity(identity)
	close(m.identified)
	for _, name := range m.deps.ListDeclaredPods() {
		m.deps.EnqueuePod(name) // Its nodeSelector may depend on the identity.
	}
	return nil
}

func (m *Module) runReconciler(ctx context.Context) error {
	if len(m.deps.Pods.List()) > 0 {
		select {
		case <-m.identified:
		case <-time.After(identityTimeout):
		case <-ctx.Done():
		}
	}
	m.deps.Reconciler.Run(ctx, m.deps.Intents.Synced())
	return nil
}

func (m *Module) runResyncLoop(ctx context.Context) error {
	for {
		if err := m.scope.Track(func() error { return m.deps.Reconciler.Resync(ctx) }); err != nil && ctx.Err() == nil {
			m.scope.Log().Warn("resync failed; retrying at the next interval", "error", err)
		}
		if !syncutil.Sleep(ctx, resyncInterval) {
			return nil
		}
	}
}

// releaseMemory returns the buffers of a pull to the operating system. An idle Go process would keep them for minutes.
func releaseMemory(context.Context) error {
	runtime.GC() // A sync.Pool is emptied only by the second collection.
	debug.FreeOSMemory()
	return nil
}
