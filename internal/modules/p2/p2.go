// Package p2 is the module that maintains the home directory of each p2 pod, and turns its launchables into tasks.
package p2

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"berth/internal/api/control"
	"berth/internal/api/usageapi"
	"berth/internal/compat/p2/home"
	"berth/internal/manager"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
)

const id = "p2"

// ContentFetcher returns the stored contents of a revision.
type ContentFetcher interface {
	FetchContents(ctx context.Context, name pod.Name, revision *lifecycle.Revision) (launcher.Contents, error)
}

// Module is safe for concurrent use.
type Module struct {
	manager.Scope
	homes    *home.Manager
	contents ContentFetcher

	mu sync.Mutex
	// homeLocks serializes the calls of homes for each pod, whose operations can overlap.
	homeLocks map[pod.Name]*sync.Mutex
}

var _ interface {
	launcher.RevisionPreparer
	launcher.Provisioner
	launcher.TaskBuilder
	launcher.RunActivator
	launcher.RunInspector
	launcher.PodFinalizer
} = (*Module)(nil)

// New returns the module.
func New(modules *manager.Manager, homesDir string, contents ContentFetcher) *Module {
	return &Module{Scope: modules.NewScope(id), homes: home.New(homesDir), contents: contents, homeLocks: map[pod.Name]*sync.Mutex{}}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Maintains the homes and launchables of p2 manifests", Setup: manager.NoSetup}
}

// AppliesTo reports whether revision comes from a p2 manifest.
func (m *Module) AppliesTo(revision *lifecycle.Revision) bool { return revision.Spec.Home != nil }

func (m *Module) lockHome(name pod.Name) (unlock func()) {
	m.mu.Lock()
	if m.homeLocks[name] == nil {
		m.homeLocks[name] = new(sync.Mutex)
	}
	lock := m.homeLocks[name]
	m.mu.Unlock()
	lock.Lock()
	return lock.Unlock
}

func newHomeRevision(name pod.Name, revision *lifecycle.Revision, contents launcher.Contents) home.Revision {
	installs := map[string]home.Install{}
	for container, installation := range contents.Artifacts {
		installs[container] = home.Install{Dir: installation.Dir, Version: installation.Version}
	}
	return home.Revision{Name: name, Spec: &revision.Spec, Manifest: revision.Manifest, Installs: installs}
}

// PrepareRevision adds a new revision's config files and installs to the home.
func (m *Module) PrepareRevision(ctx context.Context, request *launcher.Request) error {
	defer m.lockHome(request.Pod)()
	return m.homes.Prepare(ctx, newHomeRevision(request.Pod, request.Revision, request.Contents))
}

// ProvisionRun prepares the home again, because a rollback, a repair or a boot skips PrepareRevision.
func (m *Module) ProvisionRun(ctx context.Context, run *launcher.Run) error {
	defer m.lockHome(run.ID.Pod)()
	return m.homes.Prepare(ctx, newHomeRevision(run.ID.Pod, run.Revision, run.Contents))
}

// ActivateRun makes revision the current one of the home.
func (m *Module) ActivateRun(ctx context.Context, run pod.RunID, revision *lifecycle.Revision) error {
	contents, err := m.contents.FetchContents(ctx, run.Pod, revision)
	if err != nil {
		return err
	}
	defer contents.Release()
	defer m.lockHome(run.Pod)()
	return m.homes.Activate(ctx, newHomeRevision(run.Pod, revision, contents))
}

// InspectRun warns about a run that is ready only because it has no process.
func (m *Module) InspectRun(state *lifecycle.RunState) []string {
	if state.Ready && !slices.ContainsFunc(state.Containers, func(status pod.ContainerStatus) bool { return status.StartedAt != nil }) {
		return []string{"nothing runs, because no launchable has bin/launch or entry_points"}
	}
	return nil
}

// ReadHookEnv returns the variables that hooks wrote to the home of a pod that is not a p2 pod. A p2 pod gets them
// through its launchables.
func (m *Module) ReadHookEnv(name pod.Name, spec *pod.Spec) ([]pod.EnvVar, error) {
	if spec.Home != nil {
		return nil, nil
	}
	defer m.lockHome(name)()
	return m.homes.ReadHookEnv(name)
}

// FinalizePod deletes what Berth and the hooks put in the pod's home. The pod's own files are kept.
func (m *Module) FinalizePod(_ context.Context, name pod.Name, _ *lifecycle.Revision, _ launcher.Progress) error {
	// No other operation of the pod runs at the same time as this one.
	m.mu.Lock()
	delete(m.homeLocks, name)
	m.mu.Unlock()
	if err := m.homes.Uninstall(name); err != nil {
		return fmt.Errorf("uninstall the home: %w", err)
	}
	return nil
}

// VisitUnusedData calls visit for the home of each uninstalled pod.
func (m *Module) VisitUnusedData(visit func(owner pod.Name, item control.PruneItem, remove func() error)) error {
	homes, err := m.homes.ListRetained()
	for _, retained := range homes {
		item := control.PruneItem{Kind: "home", Name: string(retained.Pod), Bytes: retained.Bytes}
		visit(retained.Pod, item, func() error { return m.homes.Delete(retained.Pod) })
	}
	return err
}

// ListStoredItems lists the homes for `berth df`.
func (m *Module) ListStoredItems() ([]usageapi.StoredItem, error) { return m.homes.ListStoredItems() }
