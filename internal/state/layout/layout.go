// Package layout defines the paths of one agent. They all derive from the state directory, so agents with different state
// directories share nothing.
package layout

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// Layout holds the root directories and the ID of one agent.
type Layout struct {
	// StateDir persists across boots. It is absolute and contains no symbolic link.
	StateDir string
	// RunDir is on a memory filesystem where the platform has one, and does not persist across boots.
	RunDir string
	// ID distinguishes this agent's cgroups, units and firewall rules from those of other agents.
	ID string
}

// New creates the state directory and the run directory if they do not exist. On Windows it also restricts the state
// directory's ACL.
func New(stateDir string) (Layout, error) {
	if err := protectStateDir(stateDir); err != nil {
		return Layout{}, fmt.Errorf("protect the state directory: %w", err)
	}
	return Attach(stateDir)
}

// Attach is New without the ACL check. It is for the supervisor, which relies on the agent's check and may run as another user.
func Attach(stateDir string) (Layout, error) {
	// Mode 0711 lets other users traverse it, because artifacts run from it as their own users. Each child has its own mode.
	if err := os.MkdirAll(stateDir, 0o711); err != nil {
		return Layout{}, fmt.Errorf("create the state directory: %w", err)
	}
	state, err := resolvePath(stateDir)
	if err != nil {
		return Layout{}, fmt.Errorf("resolve the state directory: %w", err)
	}
	l := Layout{StateDir: state, ID: computeID(state)}
	l.RunDir, err = makeRunDir(l)
	if err != nil {
		return Layout{}, fmt.Errorf("create the run directory: %w", err)
	}
	return l, nil
}

func resolvePath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

func computeID(stateDir string) string { return string(pod.ComputeHash(stateDir))[:8] }

// RecordsDir holds one record per pod.
func (l Layout) RecordsDir() string { return filepath.Join(l.StateDir, "pods") }

// ImagesDir holds image layers and their metadata.
func (l Layout) ImagesDir() string { return filepath.Join(l.StateDir, "images") }

// ArtifactsDir holds unpacked artifacts.
func (l Layout) ArtifactsDir() string { return filepath.Join(l.StateDir, "artifacts") }

// HomesDir holds the home of each pod that has one.
func (l Layout) HomesDir() string { return filepath.Join(l.StateDir, "homes") }

// ScratchDir holds a directory of writable layers per run.
func (l Layout) ScratchDir() string { return filepath.Join(l.StateDir, "scratch") }

// EmptyDirsDir holds a directory of disk-backed emptyDirs per run.
func (l Layout) EmptyDirsDir() string { return filepath.Join(l.StateDir, "volumes", "scratch") }

// DescribeDiskFault describes why the state directory, the scratch directory or the run directory cannot be written, or returns "".
func (l Layout) DescribeDiskFault() string {
	return fsutil.DescribeDiskFault(l.StateDir, l.ScratchDir(), l.RunDir)
}

// ConsulStateFile holds what the agent has observed of its Consul keys.
func (l Layout) ConsulStateFile() string { return filepath.Join(l.StateDir, "consul.json") }

// CloudLoggingProgressFile holds the export position of each log.
func (l Layout) CloudLoggingProgressFile() string {
	return filepath.Join(l.StateDir, "cloud-logging.json")
}

// LogsDir holds pod output. It takes only stateDir, because the command line reads it even when no agent is running.
func LogsDir(stateDir string) string { return filepath.Join(stateDir, "logs") }

// EventsDir holds pod events. Like LogsDir, it takes only stateDir.
func EventsDir(stateDir string) string { return filepath.Join(stateDir, "events") }

// BundlesDir holds a directory per run with its containers' settings, which may contain secrets.
func (l Layout) BundlesDir() string { return filepath.Join(l.RunDir, "bundles") }

// SecretsDir holds the secrets of the running revisions and of the rollback targets.
func (l Layout) SecretsDir() string { return filepath.Join(l.RunDir, "secrets") }

// SupervisorDir holds the supervisor's socket and its state of each run.
func (l Layout) SupervisorDir() string { return filepath.Join(l.RunDir, "keeper") }

// SupervisorRunsDir has the supervisor's directory of each run of the boot bootID.
func (l Layout) SupervisorRunsDir(bootID string) string {
	return filepath.Join(l.SupervisorDir(), "runs", bootID)
}

// SupervisorLockFile is the file that the supervisor keeps locked while it is running.
func (l Layout) SupervisorLockFile() string { return filepath.Join(l.SupervisorDir(), "lock") }

// StartupLockFile is locked by an agent during its early stage, and by the starter for as long as it runs.
func (l Layout) StartupLockFile() string { return filepath.Join(l.RunDir, "startup.lock") }

// StarterConfigFile holds the settings of the latest agent, for the starter.
func (l Layout) StarterConfigFile() string { return filepath.Join(l.RunDir, "starter.json") }

// RuntimeDir is the state directory of the OCI runtime.
func (l Layout) RuntimeDir() string { return filepath.Join(l.RunDir, "runtime") }

// CgroupPath is the parent cgroup of the supervisor and of every container.
func (l Layout) CgroupPath() string { return "/berth-" + l.ID }

// ListRuns returns the distinct run IDs that name an entry in any of dirs.
func ListRuns(dirs ...string) ([]pod.RunID, error) {
	found := map[pod.RunID]bool{}
	var errs error
	for _, dir := range dirs {
		names, err := fsutil.ListNames(dir)
		errs = errors.Join(errs, err)
		for _, name := range names {
			if run, ok := pod.ParseRunID(name); ok {
				found[run] = true
			}
		}
	}
	return slices.Collect(maps.Keys(found)), errs
}
