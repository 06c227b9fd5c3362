// Package prune is the module that deletes unused content to keep it within its share of the disk, and deletes the data
// of removed pods on request.
package prune

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"berth/internal/api/control"
	"berth/internal/manager"
	"berth/internal/pod"
	"berth/internal/reconciler"
)

const (
	id = "prune"
	// interval bounds how long it takes to notice that another program has filled the disk.
	interval = 5 * time.Minute
)

// ContentStore is a module whose content can be downloaded again. listInUse returns the digests that it must keep.
type ContentStore interface {
	PruneToLimits(ctx context.Context, listInUse func() []string, onRemove func(name string, bytes int64)) error
	PruneUnused(ctx context.Context, listInUse func() []string, dryRun bool) ([]control.PruneItem, error)
	// ExceedsLimits reports whether the store is over its size cap, or its filesystem is low on space.
	ExceedsLimits() (bool, error)
}

// DataStore is a module whose data outlives its pod, and is deleted only on request.
type DataStore interface {
	// VisitUnusedData calls visit for each item that is not in use. owner is empty for an item that pods share.
	VisitUnusedData(visit func(owner pod.Name, item control.PruneItem, remove func() error)) error
}

// Dependencies are the module's collaborators.
type Dependencies struct {
	Pods *reconciler.Snapshots
	// ListDigests returns the digests that are in use. The list is complete only after WaitForSupervisor, because only the
	// supervisor knows of a process that has outlived its revision.
	ListDigests       func() []string
	WaitForSupervisor func(ctx context.Context) error
	// MayPodExist, if set, reports whether a pod that has no snapshot may be declared or running nevertheless.
	MayPodExist func(name pod.Name) bool
	// DeployResults triggers a pass.
	DeployResults <-chan struct{}
}

// Module is safe for concurrent use after the last store has been added.
type Module struct {
	scope         manager.Scope
	enabled       bool
	deps          Dependencies
	contentStores []ContentStore
	dataStores    []DataStore
	// listHistories returns the history of each pod, oldest entry first.
	listHistories func() [][]pod.HistoryEntry
	// pruneMu serializes automatic pruning, so that concurrent downloads do not each delete history for the same shortage.
	pruneMu sync.Mutex
}

// New returns the module. If enabled is false, it deletes only on request.
func New(modules *manager.Manager, enabled bool, deps Dependencies) *Module {
	m := &Module{scope: modules.NewScope(id), enabled: enabled, deps: deps}
	m.listHistories = m.listPodHistories
	return m
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{
		ID: id, Description: "Deletes unused images and artifacts, over their cap or when disk space is low",
		Enabled: &m.enabled, Setup: m.startPruneLoop,
	}
}

// AddContentStore includes store in every pass.
func (m *Module) AddContentStore(store ContentStore) {
	m.contentStores = append(m.contentStores, store)
}

// AddDataStore includes store in requests that select volumes.
func (m *Module) AddDataStore(store DataStore) { m.dataStores = append(m.dataStores, store) }

func (m *Module) startPruneLoop(context.Context, any) error {
	m.scope.RunPeriodically(interval, m.deps.DeployResults, func(ctx context.Context) error {
		return m.scope.Track(func() error { return m.pruneToLimits(ctx) })
	})
	return nil
}

// pruneUnusedContent also deletes the content that only a history names.
func (m *Module) pruneUnusedContent(ctx context.Context, dryRun bool) (items []control.PruneItem, errs error) {
	if err := m.deps.WaitForSupervisor(ctx); err != nil {
		return nil, err
	}
	for _, store := range m.contentStores {
		removed, err := store.PruneUnused(ctx, m.deps.ListDigests, dryRun)
		items = append(items, removed...)
		errs = errors.Join(errs, err)
	}
	return items, errs
}

// Prune serves `berth prune`. After an error, the result lists what was deleted nevertheless.
func (m *Module) Prune(ctx context.Context, request control.PruneRequest) (result control.PruneResult, errs error) {
	if _, exists := m.deps.Pods.Get(request.Pod); exists && request.Volumes {
		return result, fmt.Errorf("pod %s still exists; remove its key first", request.Pod)
	}
	if request.Images {
		result.Items, errs = m.pruneUnusedContent(ctx, request.DryRun)
	}
	if request.Volumes {
		items, err := m.pruneUnusedData(request)
		result.Items = append(result.Items, items...)
		errs = errors.Join(errs, err)
	}
	return result, errs
}

func (m *Module) pruneUnusedData(request control.PruneRequest) (items []control.PruneItem, errs error) {
	pruneItem := func(owner pod.Name, item control.PruneItem, remove func() error) {
		if _, ownerExists := m.deps.Pods.Get(owner); ownerExists || request.Pod != "" && request.Pod != owner {
			return
		}
		if owner != "" && m.deps.MayPodExist != nil && m.deps.MayPodExist(owner) {
			errs = errors.Join(errs, fmt.Errorf("%s was kept: pod %s may still exist, or its source has not been read yet", item.Name, owner))
			return
		}
		if !request.DryRun {
			if err := remove(); err != nil {
				errs = errors.Join(errs, err)
				return
			}
		}
		items = append(items, item)
	}
	for _, store := range m.dataStores {
		err := store.VisitUnusedData(pruneItem)
		errs = errors.Join(errs, err)
	}
	return items, errs
}
