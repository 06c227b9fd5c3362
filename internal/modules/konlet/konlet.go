// Package konlet is the module that makes a container declaration run as it did under konlet, and never beside konlet's
// own copy of it.
package konlet

import (
	"context"
	"sync"

	"berth/internal/compat/konlet"
	"berth/internal/manager"
	"berth/internal/platform/docker"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
)

const id = "konlet"

// Attributes gives access to metadata attributes.
type Attributes interface {
	GetAttribute(key string) (value string, exists bool)
}

// Module is safe for concurrent use.
type Module struct {
	manager.Scope
	stateDir   string
	attributes Attributes
}

var _ interface {
	launcher.TaskBuilder
	launcher.RunValidator
} = (*Module)(nil)

// New returns the module.
func New(modules *manager.Manager, stateDir string, attributes Attributes) *Module {
	return &Module{Scope: modules.NewScope(id), stateDir: stateDir, attributes: attributes}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Runs konlet's declarations, and prevents a conflict with konlet", BlockSetup: m.disableUnit}
}

// disableUnit keeps konlet's systemd unit disabled after a migration.
func (m *Module) disableUnit(context.Context, any) error {
	m.Go(func(ctx context.Context) error { return konlet.EnsureUnitDisabled(ctx, m.stateDir) })
	return nil
}

// AppliesTo reports whether revision comes from a konlet declaration.
func (m *Module) AppliesTo(revision *lifecycle.Revision) bool {
	return revision.Spec.Compat.BlockOnKonlet
}

// BuildTasks builds no task. It runs after every mount is known, and applies Docker's default propagation to them.
func (m *Module) BuildTasks(_ context.Context, run *launcher.Run) error {
	getDataRoot := sync.OnceValue(docker.DataRoot)
	return run.ForEachContainer(launcher.HasImage, func(container *launcher.Container) error {
		for i := range container.Mounts {
			if mount := &container.Mounts[i]; isNested(mount.Source, getDataRoot()) {
				mount.HostToContainerPropagation = true
			}
		}
		return nil
	})
}

// isNested reports whether one of two clean paths is or contains the other. Docker makes a mount rslave if its source and Docker's
// data root are nested, so a mount of / or /var follows the host's later mounts.
func isNested(first, second string) bool {
	return pod.IsPathWithin(first, second) || pod.IsPathWithin(second, first)
}

// ValidateRun fails while konlet runs the declaration or will run it.
func (m *Module) ValidateRun(ctx context.Context, _ *launcher.Run) error {
	_, hasKonletKey := m.attributes.GetAttribute(pod.KeyKonletDeclaration)
	migration := konlet.Migration{
		StateDir: m.stateDir, ReportProgress: func(step string) { m.Log().Info("taking over from konlet", "step", step) },
	}
	return migration.ResolveConflict(ctx, hasKonletKey)
}
