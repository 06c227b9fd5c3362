// Package images is the module that pulls container images and manages the image store.
package images

import (
	"context"
	"runtime/debug"
	"time"

	"berth/internal/api/control"
	"berth/internal/api/usageapi"
	"berth/internal/manager"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
	"berth/internal/resource/image"
	"berth/internal/resource/secret"
	"berth/internal/resource/unpack"
)

const (
	id           = "images"
	syncInterval = time.Hour
)

// Config holds the module's settings.
type Config struct {
	Dir    string
	BootID string
	// MaxBytes is the size cap of the store, and MinFreeBytes is the disk space that pruning tries to keep free.
	MaxBytes, MinFreeBytes int64
	// Mirrors and OnComputeEngine are as in image.Options.
	Mirrors         []image.Mirror
	OnComputeEngine bool
}

// Dependencies are the module's collaborators.
type Dependencies struct {
	HTTPClients      *httpclient.Factory
	FetchPullSecrets func(ctx context.Context, refs []pod.SecretRef) (*secret.Set, error)
	ReclaimDiskSpace unpack.ReclaimFunc
	// ListRunLayers is as in image.Options.
	ListRunLayers func() []string
	// DeployResults triggers a sync of the store.
	DeployResults <-chan struct{}
}

// Module can be used after its setup has succeeded.
type Module struct {
	manager.Scope
	config Config
	deps   Dependencies
	store  *image.Store
	// dockerConfigPath is the file from which the store reads logins.
	dockerConfigPath string
}

// New returns the module.
func New(modules *manager.Manager, config Config, deps Dependencies) *Module {
	return &Module{Scope: modules.NewScope(id), config: config, deps: deps}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Pulls and stores container images", BlockSetup: m.openStore, Quit: m.closeStore}
}

func (m *Module) openStore(context.Context, any) (err error) {
	options := image.Options{
		BootID: m.config.BootID, HTTPClients: m.deps.HTTPClients, Logger: m.Log(), ReclaimDiskSpace: m.deps.ReclaimDiskSpace,
		SetGCPercent: debug.SetGCPercent, Mirrors: m.config.Mirrors, OnComputeEngine: m.config.OnComputeEngine,
		ListRunLayers: m.deps.ListRunLayers,
	}
	options.UseDockerFiles()
	m.dockerConfigPath = options.DockerConfigPath
	if m.store, err = image.Open(m.config.Dir, options); err != nil {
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
		m.Log().Warn("cannot sync the image store; the next boot will pull some images again", "error", err)
	}
}

// ResolveTag returns the digest that reference has at its registry. It is not counted as work of this module.
func (m *Module) ResolveTag(ctx context.Context, reference string, dockerConfigs [][]byte) (string, error) {
	return m.store.ResolveTag(ctx, reference, dockerConfigs)
}

// Flush makes the stored images durable.
func (m *Module) Flush(ctx context.Context, _ pod.Name) error { return m.store.Sync(ctx) }

// PruneToLimits deletes unused images until the store is within its limits.
func (m *Module) PruneToLimits(ctx context.Context, listInUse func() []string, onRemove func(name string, bytes int64)) error {
	options := image.PruneOptions{MaxBytes: m.config.MaxBytes, MinFreeBytes: m.config.MinFreeBytes, OnRemove: onRemove}
	_, err := m.store.Prune(ctx, listInUse, options)
	return err
}

// ExceedsLimits reports whether the store is over its size cap, or its filesystem is low on space.
func (m *Module) ExceedsLimits() (bool, error) {
	excess, err := m.store.MeasureExcess(image.PruneOptions{MaxBytes: m.config.MaxBytes, MinFreeBytes: m.config.MinFreeBytes})
	return excess > 0, err
}

// PruneUnused deletes every unused image, and returns the list.
func (m *Module) PruneUnused(ctx context.Context, listInUse func() []string, dryRun bool) (items []control.PruneItem, err error) {
	if err := m.store.MeasureUnusedLayers(ctx, listInUse()); err != nil {
		return nil, err
	}
	_, err = m.store.Prune(ctx, listInUse, image.PruneOptions{All: true, DryRun: dryRun, OnRemove: func(name string, bytes int64) {
		items = append(items, control.PruneItem{Kind: "image", Name: name, Bytes: bytes})
	}})
	return items, err
}

// ListStoredItems lists the images for `berth df`.
func (m *Module) ListStoredItems() ([]usageapi.StoredItem, error) { return m.store.ListStoredItems() }
