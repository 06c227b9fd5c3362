package host

import (
	"context"
	"os"
	"path/filepath"

	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
)

// appArmorWarningName is the file in a run's bundle directory that states why the run lacks the default profile.
const appArmorWarningName = "apparmor-warning"

// replaceAppArmorProfile loads the default profile ahead of the first launch, and updates that of an earlier version.
func (m *Module) replaceAppArmorProfile(ctx context.Context) error {
	if err := m.appArmor.ReplaceDefaultProfile(ctx); err != nil && ctx.Err() == nil {
		m.Log().Warn("failed to load the default AppArmor profile", "error", err)
	}
	return nil
}

// InspectRun returns a warning if the run lacks the default AppArmor profile.
func (m *Module) InspectRun(state *lifecycle.RunState) []string {
	warning, err := os.ReadFile(filepath.Join(launcher.GetBundleDir(m.config.Paths, state.ID), appArmorWarningName))
	if err != nil {
		return nil
	}
	return []string{string(warning)}
}
