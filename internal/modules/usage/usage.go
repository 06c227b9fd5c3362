// Package usage is the module that measures the pods' use of CPU, memory, network and disk. It works only on request: it has no
// goroutine and no timer, and it writes no file.
package usage

import (
	"context"
	"strings"
	"sync"
	"time"

	"berth/internal/api/control"
	"berth/internal/api/supervisorapi"
	"berth/internal/api/usageapi"
	"berth/internal/manager"
	"berth/internal/platform/accounting"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/reconciler"
	"berth/internal/state/layout"
)

const (
	id = "usage"
	// supervisorTimeout limits the wait for a supervisor that is starting or is being replaced.
	supervisorTimeout = 5 * time.Second
)

// Store is a module that keeps files in the state directory. Files that no Store lists are reported as usageapi.KindOther.
type Store interface {
	// ListStoredItems may return a partial list together with an error. It does not measure the items.
	ListStoredItems() ([]usageapi.StoredItem, error)
}

// Pods is the view of the reconciler's pods.
type Pods interface {
	List() []reconciler.PodSnapshot
}

// Supervisor is the view of the supervisor's runs.
type Supervisor interface {
	WaitUntilConnected(ctx context.Context) error
	GetRuns(name pod.Name) (runs map[int]supervisorapi.RunStatus, connected bool)
}

// Dependencies are the module's collaborators.
type Dependencies struct {
	Pods       Pods
	Supervisor Supervisor
	// Prune is called only for a dry run.
	Prune func(ctx context.Context, request control.PruneRequest) (control.PruneResult, error)
	// Now reads the steady clock.
	Now func() time.Time
}

// Module is safe for concurrent use after the last store has been added.
type Module struct {
	scope  manager.Scope
	paths  layout.Layout
	deps   Dependencies
	stores []Store
	// readCounters returns os.ErrProcessDone for an attempt that has been removed.
	readCounters func(paths layout.Layout, attemptID string) (accounting.Counters, error)
	readNetwork  func(pid int) (accounting.Transfer, error)

	// sampleMu serializes samples, and guards diskTotals.
	sampleMu   sync.Mutex
	diskTotals map[string]diskTotal
	// immutableMu guards immutableUsage, which caches the paths of immutable items. The map is replaced and never modified.
	immutableMu    sync.Mutex
	immutableUsage map[string]fsutil.TreeUsage
}

var _ control.UsageBackend = (*Module)(nil)

// New returns the module.
func New(modules *manager.Manager, paths layout.Layout, deps Dependencies) *Module {
	return &Module{
		scope: modules.NewScope(id), paths: paths, deps: deps, readCounters: readAttemptCounters, readNetwork: readProcessNetwork,
	}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Measures the use of CPU, memory, network and disk on request", Setup: manager.NoSetup}
}

// AddStore includes the items of store in MeasureDisk.
func (m *Module) AddStore(store Store) { m.stores = append(m.stores, store) }

// waitForSupervisor reports whether the agent is connected to the supervisor within supervisorTimeout.
func (m *Module) waitForSupervisor(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, supervisorTimeout)
	defer cancel()
	return m.deps.Supervisor.WaitUntilConnected(ctx) == nil
}

// selectPods returns the pod with the given name, or else the pods of the application that has that name or key.
// An empty name selects all.
func selectPods(snapshots []reconciler.PodSnapshot, name pod.Name) []reconciler.PodSnapshot {
	application := pod.Name(strings.TrimPrefix(string(name), pod.KeyApplicationPrefix))
	var selected []reconciler.PodSnapshot
	for _, snapshot := range snapshots {
		if snapshot.Status.Name == name && snapshot.Status.Application != name {
			return []reconciler.PodSnapshot{snapshot}
		}
		if name == "" || application != "" && snapshot.Status.Application == application {
			selected = append(selected, snapshot)
		}
	}
	return selected
}
