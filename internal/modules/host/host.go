// Package host is the module that finds the OCI runtime, and builds the config and the task of each container that has
// an image.
package host

import (
	"context"
	"errors"
	"slices"
	"sync"

	"berth/internal/manager"
	"berth/internal/platform/apparmor"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/state/layout"
	"berth/internal/state/termination"
	"berth/internal/supervisor/oci"
)

const id = "host"

// Config holds the module's settings.
type Config struct {
	Paths layout.Layout
	// RuntimePath selects the OCI runtime. If it is empty, the runtime is searched for.
	RuntimePath string
	SeccompDir  string
}

// Module is safe for concurrent use.
type Module struct {
	manager.Scope
	config              Config
	appArmor            *apparmor.Host
	terminationMessages termination.Store
	// blockedCgroups maps the ID of a released run to its cgroup, while that has a killed process that does not exit.
	blockedCgroups sync.Map //nolint:unused,nolintlint // Only Linux uses it.
}

// New returns the module.
func New(modules *manager.Manager, config Config) *Module {
	return &Module{
		Scope: modules.NewScope(id), config: config, appArmor: apparmor.NewHost("/sys"), terminationMessages: termination.NewStore(config.Paths),
	}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Finds the OCI runtime and configures containers", BlockSetup: m.prepareHost}
}

// prepareHost does not stop the agent: artifacts need no runtime, and each run searches again.
func (m *Module) prepareHost(ctx context.Context, _ any) error {
	if m.appArmor.IsEnabled() {
		m.Go(m.replaceAppArmorProfile)
	}
	if _, err := oci.FindRuntime(ctx, m.config.RuntimePath); !errors.Is(err, errors.ErrUnsupported) {
		return manager.Degraded(err)
	}
	return nil
}

// AppliesTo reports whether revision has a container with an image.
func (m *Module) AppliesTo(revision *lifecycle.Revision) bool {
	return slices.ContainsFunc(revision.Spec.Containers, launcher.HasImage)
}
