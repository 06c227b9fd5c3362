package install

import "berth/internal/state/layout"

// GetRequiredMount returns the mount point that must be mounted before an agent uses stateDir, or "". It covers a disk that is
// not in /etc/fstab. State that was moved to another filesystem, under the same path, requires no mount.
func GetRequiredMount(installed Flags, stateDir string) string {
	if installed.EffectiveStateDir() != stateDir || pathExists(layout.Layout{StateDir: stateDir}.RecordsDir()) {
		return ""
	}
	return installed.StateMount
}
