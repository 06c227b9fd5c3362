package cfg

import (
	"cmp"
	"os"
	"path/filepath"

	"berth/internal/platform/fsutil"
)

// InstalledFileName is the name of the file, next to the installed executables, in which `service install` saves Installed.
const InstalledFileName = "installed.json"

// Installed describes the installed agent. An empty field selects the platform's default.
type Installed struct {
	// Config and StateDir are the agent's flags.
	Config   string `json:"config,omitempty"`
	StateDir string `json:"stateDir,omitempty"`
	// StateMount is the mount point that contained the state directory at the installation, unless that was the root.
	StateMount string `json:"stateMount,omitempty"`
}

// EffectiveStateDir returns StateDir, or the platform's default if that is empty.
func (i Installed) EffectiveStateDir() string { return cmp.Or(i.StateDir, getPlatformStateDir()) }

// InstalledLinkPath returns the path at which an executable in any directory finds the installed agent's InstalledFileName.
func InstalledLinkPath() string { return filepath.Join(configDir(), InstalledFileName) }

// ReadInstalled returns the description of the installed agent, or the zero value if none is readable.
func ReadInstalled() Installed {
	paths := []string{InstalledLinkPath()}
	if binaryPath, err := os.Executable(); err == nil {
		// The link is missing on a system that resets /etc at boot.
		paths = append(paths, filepath.Join(filepath.Dir(binaryPath), InstalledFileName))
	}
	for _, path := range paths {
		if installed, err := fsutil.ReadJSON[Installed](path); err == nil {
			return installed
		}
	}
	return Installed{}
}

// DefaultStateDir returns the state directory that is used without --state-dir: that of the installed agent.
func DefaultStateDir() string { return ReadInstalled().EffectiveStateDir() }
