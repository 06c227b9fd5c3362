// Package state is the module that locks the state directory and stores the pods' records and history.
package state

import (
	"context"
	"io"

	"berth/internal/manager"
	"berth/internal/pod"
	"berth/internal/state/history"
	"berth/internal/state/layout"
	"berth/internal/state/podstore"
)

const id = "state"

// Module provides the methods of its Store after its setup has succeeded.
type Module struct {
	*history.Store
	scope  manager.Scope
	paths  layout.Layout
	lock   io.Closer
	stored podstore.LoadResult
}

// New returns the module.
func New(modules *manager.Manager, paths layout.Layout) *Module {
	return &Module{scope: modules.NewScope(id), paths: paths}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{
		ID: id, Description: "Locks the state directory, and reads and writes the pods' records", BlockSetup: m.openStore, Quit: m.closeStore,
	}
}

func (m *Module) openStore(context.Context, any) (err error) {
	if m.lock, err = podstore.LockStateDirectory(m.paths); err != nil {
		return err
	}
	records, stored, err := podstore.Open(m.paths)
	if err != nil {
		return err
	}
	m.stored = stored
	m.Store = history.Open(m.paths, records, stored.Records)
	m.scope.Go(func(ctx context.Context) error {
		// The history's SyncAll calls that of records, in the order that keeps the two consistent.
		records.RunSyncLoop(ctx, func(func() error) error { return m.scope.Track(m.SyncAll) })
		return nil
	})
	return nil
}

func (m *Module) closeStore(context.Context) {
	if m.Store != nil {
		if err := m.SyncAll(); err != nil {
			m.scope.Log().Warn("cannot sync the records; the next agent will write them", "error", err)
		}
	}
	if m.lock != nil {
		_ = m.lock.Close() // The lock is also released when the process exits.
	}
}

// TakeStoredRecords returns the records that the setup read, and drops the module's reference to them.
func (m *Module) TakeStoredRecords() podstore.LoadResult {
	stored := m.stored
	m.stored = podstore.LoadResult{}
	return stored
}

// Flush makes a pod's record durable.
func (m *Module) Flush(_ context.Context, name pod.Name) error { return m.Sync(name) }
