package volume

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// warning is a message for the status of a pod. Its JSON form is stored.
type warning struct {
	Message string `json:"message"`
	// Directory, if set, limits the warning to the time in which that directory exists.
	Directory string `json:"directory,omitempty"`
	// RemovedPod, if set, limits the warning to the time in which that pod is not declared.
	RemovedPod pod.Name `json:"removedPod,omitempty"`
}

// warningStore holds the warnings of all runs.
type warningStore struct {
	mu sync.Mutex
	// stored caches each run's file of warnings.
	stored map[pod.RunID][]warning
	// transient has the messages of WatchRun, by subject. The next agent's WatchRun finds them again.
	transient map[pod.RunID]map[string]string
}

// ListWarnings returns the warnings about the volumes of run. It accesses no host path and no disk.
func (m *Manager) ListWarnings(run pod.RunID) []string {
	m.warnings.mu.Lock()
	stored := m.loadWarningsLocked(run)
	transient := slices.Sorted(maps.Values(m.warnings.transient[run]))
	m.warnings.mu.Unlock()
	var messages []string
	for _, entry := range stored {
		if entry.Directory != "" {
			if _, err := os.Lstat(entry.Directory); os.IsNotExist(err) {
				continue
			}
		}
		if entry.RemovedPod == "" || !m.opts.IsPodDeclared(entry.RemovedPod) {
			messages = append(messages, entry.Message)
		}
	}
	return append(messages, transient...)
}

func (m *Manager) warningsPath(run pod.RunID) string {
	return filepath.Join(m.runsRoot(), run.String(), "warnings.json")
}

func (m *Manager) loadWarningsLocked(run pod.RunID) []warning {
	warnings, isCached := m.warnings.stored[run]
	if !isCached {
		warnings, _ = fsutil.ReadJSON[[]warning](m.warningsPath(run)) // A run without warnings has no file.
		m.warnings.stored[run] = warnings
	}
	return warnings
}
