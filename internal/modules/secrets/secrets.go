// Package secrets is the module that fetches each run's secrets from Secret Manager, and caches them in memory for a
// rollback.
package secrets

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"berth/internal/manager"
	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/secret"
	"berth/internal/state/layout"
)

const id = "secrets"

// Resolver fetches the secrets that a spec references.
type Resolver interface {
	Fetch(ctx context.Context, spec *pod.Spec) (*secret.Set, error)
}

// Module is safe for concurrent use.
type Module struct {
	manager.Scope
	paths    layout.Layout
	resolver Resolver

	mu sync.Mutex
	// runSecrets caches the contents of each run's secrets file. It is nil for a run that has no file.
	runSecrets map[pod.RunID]*secret.Set
}

var _ interface {
	launcher.Provisioner
	launcher.RunReleaser
	launcher.PodFinalizer
} = (*Module)(nil)

// New returns the module.
func New(modules *manager.Manager, paths layout.Layout, resolver Resolver) *Module {
	return &Module{Scope: modules.NewScope(id), paths: paths, resolver: resolver, runSecrets: map[pod.RunID]*secret.Set{}}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Fetches secrets from Secret Manager", Setup: manager.NoSetup}
}

func (m *Module) getRunFile(run pod.RunID) string {
	return filepath.Join(launcher.GetBundleDir(m.paths, run), "secrets")
}

// getCacheDir returns the directory that holds one file per revision, named by the revision's ID.
func (m *Module) getCacheDir(name pod.Name) string {
	return filepath.Join(m.paths.SecretsDir(), string(name))
}

// AppliesTo reports whether a container or a volume of revision references a secret.
func (m *Module) AppliesTo(revision *lifecycle.Revision) bool {
	return secret.HasReferences(omitPullSecrets(revision.Spec))
}

func omitPullSecrets(spec pod.Spec) *pod.Spec {
	spec.PullSecrets = nil
	return &spec
}

// FetchPullSecrets fetches registry credentials, which are not stored.
func (m *Module) FetchPullSecrets(ctx context.Context, refs []pod.SecretRef) (secrets *secret.Set, err error) {
	err = m.Track(func() (err error) {
		secrets, err = m.resolver.Fetch(ctx, &pod.Spec{PullSecrets: refs})
		return pod.WithReason(err, pod.ReasonSecretUnavailable)
	})
	return secrets, err
}

// ProvisionRun sets the Secrets and SecretsFile of run.
func (m *Module) ProvisionRun(ctx context.Context, run *launcher.Run) error {
	secrets, err := m.loadOrFetch(ctx, run)
	if err != nil {
		return pod.WithReason(err, pod.ReasonSecretUnavailable)
	}
	run.Secrets = secrets
	if len(secrets.Versions()) == 0 {
		return nil
	}
	run.SecretsFile = m.getRunFile(run.ID)
	err = secrets.Save(run.SecretsFile)
	if errors.Is(err, secret.ErrNotMemoryBacked) {
		err = errdefs.Permanent(err)
	}
	if err != nil {
		return pod.WithReason(err, pod.ReasonSecretUnavailable)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.runSecrets[run.ID] = secrets
	return nil
}

// loadOrFetch gives a restored revision the secrets that it last served with. A rollback then depends neither on Secret
// Manager nor on versions that were added since.
func (m *Module) loadOrFetch(ctx context.Context, run *launcher.Run) (*secret.Set, error) {
	if run.IsRecovery {
		if cached, err := secret.LoadSet(filepath.Join(m.getCacheDir(run.ID.Pod), string(run.Revision.ID()))); err == nil {
			return cached, nil
		}
	}
	return m.resolver.Fetch(ctx, omitPullSecrets(run.Revision.Spec))
}

// GetRunSecrets returns the secrets that a run was provisioned with, or nil if it has none.
func (m *Module) GetRunSecrets(run pod.RunID) *secret.Set {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, isCached := m.runSecrets[run]; !isCached {
		// An earlier agent may have provisioned the run. A run without secrets has no file.
		if secrets, err := secret.LoadSet(m.getRunFile(run)); err == nil {
			m.runSecrets[run] = secrets
		} else if errors.Is(err, fs.ErrNotExist) {
			m.runSecrets[run] = nil
		}
	}
	return m.runSecrets[run]
}

// CacheRollbackSecrets caches the secrets of the current run after it has been ready, and deletes those of revisions that
// record no longer names.
func (m *Module) CacheRollbackSecrets(record *lifecycle.Record) error {
	dir := m.getCacheDir(record.Name)
	if current := record.Current; current != nil && current.HasBeenReady {
		if secrets := m.GetRunSecrets(pod.RunID{Pod: record.Name, RunNumber: current.RunNumber}); len(secrets.Versions()) > 0 {
			if err := errors.Join(os.MkdirAll(dir, 0o700), secrets.Save(filepath.Join(dir, string(current.ID())))); err != nil {
				return err
			}
		}
	}
	files, _ := os.ReadDir(dir) // The directory exists only for a pod that has secrets.
	for _, file := range files {
		if slices.ContainsFunc(record.ListRevisions(), func(revision *lifecycle.Revision) bool { return string(revision.ID()) == file.Name() }) {
			continue
		}
		if err := fsutil.RemoveAll(filepath.Join(dir, file.Name())); err != nil {
			return err
		}
	}
	return nil
}

// ReleaseRun deletes a run's secrets.
func (m *Module) ReleaseRun(run pod.RunID) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.runSecrets, run)
	if err := fsutil.RemoveAll(m.getRunFile(run)); err != nil {
		return fmt.Errorf("delete the secrets: %w", err)
	}
	return nil
}

// FinalizePod deletes the secrets that were cached for a rollback.
func (m *Module) FinalizePod(_ context.Context, name pod.Name, _ *lifecycle.Revision, _ launcher.Progress) error {
	m.mu.Lock()
	maps.DeleteFunc(m.runSecrets, func(run pod.RunID, _ *secret.Set) bool { return run.Pod == name }) // A released run may have been queried.
	m.mu.Unlock()
	if err := fsutil.RemoveAll(m.getCacheDir(name)); err != nil {
		return fmt.Errorf("delete the cached secrets: %w", err)
	}
	return nil
}
