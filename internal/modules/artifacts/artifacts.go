// Package artifacts is the module that installs artifacts and builds the tasks that run them as host processes.
package artifacts

import (
	"context"
	"time"

	"berth/internal/api/control"
	"berth/internal/api/usageapi"
	"berth/internal/manager"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
	"berth/internal/resource/artifact"
	"berth/internal/resource/trust"
	"berth/internal/resource/unpack"
)

const (
	id           = "artifacts"
	syncInterval = time.Hour
)

// Config holds the module's settings.
type Config struct {
	Dir             string
	BootID          string
	DefaultRegistry string
	// MaxBytes is the size cap of the store, and MinFreeBytes is the disk space that pruning tries to keep free.
	MaxBytes, MinFreeBytes int64
}

// Dependencies are the module's collaborators.
type Dependencies struct {
	HTTPClients *httpclient.Factory
	// GetTrustPolicy is called during the setup.
	GetTrustPolicy   func() *trust.Policy
	ReclaimDiskSpace unpack.ReclaimFunc
	// DeployResults triggers a sync of the store.
	DeployResults <-chan struct{}
}

// Module can be used after its setup has succeeded.
type Module struct {
	manager.Scope
	config Config
	deps   Dependencies
	store  *artifact.Store
}

// New returns the module.
func New(modules *manager.Manager, config Config, deps Dependencies) *Module {
	return &Module{Scope: modules.NewScope(id), config: config, deps: deps}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Downloads, verifies and unpacks artifacts", BlockSetup: m.openStore, Quit: m.closeStore}
}

func (m *Module) openStore(context.Context, any) (err error) {
	m.store, err = artifact.Open(m.config.Dir, artifact.Options{
		BootID: m.config.BootID, DefaultRegistry: m.config.DefaultRegistry, HTTPClients: m.deps.HTTPClients,
		TrustPolicy: m.deps.GetTrustPolicy(), ReclaimDiskSpace: m.deps.ReclaimDiskSpace, Logger: m.Log(),
	})
	if err != nil {
		return err
	}
	m.RunPeriodically(syncInterval, m.deps.DeployResults, m.store.Sync)
	return nil
}

func (m *Module) closeStore(ctx context.Context) {
	if m.store == nil {
		return
	}
	if err := m.store.Sync(ctx); err != nil {
		m.Log().Warn("cannot sync the artifact store; the next boot will download some artifacts again", "error", err)
	}
}

// Flush makes the installed artifacts durable.
func (m *Module) Flush(ctx context.Context, _ pod.Name) error { return m.store.Sync(ctx) }

// PruneToLimits deletes unused artifacts until the store is within its limits.
func (m *Module) PruneToLimits(ctx context.Context, listInUse func() []string, onRemove func(name string, bytes int64)) error {
	options := artifact.PruneOptions{MaxBytes: m.config.MaxBytes, MinFreeBytes: m.config.MinFreeBytes, OnRemove: onRemove}
	_, err := m.store.Prune(ctx, listInUse, options)
	return err
}

// ExceedsLimits reports whether the store is over its size cap, or its filesystem is low on space.
func (m *Module) ExceedsLimits() (bool, error) {
	excess, err := m.store.MeasureExcess(artifact.PruneOptions{MaxBytes: m.config.MaxBytes, MinFreeBytes: m.config.MinFreeBytes})
	return excess > 0, err
}

// PruneUnused deletes every unused artifact, and returns the list.
func (m *Module) PruneUnused(ctx context.Context, listInUse func() []string, dryRun bool) (items []control.PruneItem, err error) {
	_, err = m.store.Prune(ctx, listInUse, artifact.PruneOptions{DryRun: dryRun, MeasureSizes: true, OnRemove: func(name string, bytes int64) {
		items = append(items, control.PruneItem{Kind: "artifact", Name: name, Bytes: bytes})
	}})
	return items, err
}

// ListStoredItems lists the artifacts for `berth df`.
func (m *Module) ListStoredItems() ([]usageapi.StoredItem, error) { return m.store.ListStoredItems() }
