package volume

import (
	"os"
	"path/filepath"
	"slices"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// addWarnings adds warnings to run until it is released.
func (m *Manager) addWarnings(run pod.RunID, warnings ...warning) {
	m.warnings.mu.Lock()
	defer m.warnings.mu.Unlock()
	for _, entry := range warnings {
		if slices.Contains(m.loadWarningsLocked(run), entry) {
			continue
		}
		m.warnings.stored[run] = append(m.warnings.stored[run], entry)
		err := os.MkdirAll(filepath.Dir(m.warningsPath(run)), 0o700)
		if err == nil {
			err = fsutil.ReplaceJSON(m.warningsPath(run), m.warnings.stored[run])
		}
		if err != nil {
			m.opts.Log.Warn("cannot save a volume warning; an agent restart loses it", "pod", run.Pod, "error", err)
		}
	}
}

// setTransientWarning replaces the message about subject. An empty message deletes it.
func (m *Manager) setTransientWarning(run pod.RunID, subject, message string) {
	m.warnings.mu.Lock()
	messages := m.warnings.transient[run]
	hasChanged := messages[subject] != message
	switch {
	case message == "":
		delete(messages, subject)
	case messages == nil:
		m.warnings.transient[run] = map[string]string{subject: message}
	default:
		messages[subject] = message
	}
	m.warnings.mu.Unlock()
	if hasChanged {
		m.opts.OnWarningChange(run.Pod)
	}
}

func (m *Manager) deleteWarnings(run pod.RunID) {
	m.warnings.mu.Lock()
	defer m.warnings.mu.Unlock()
	delete(m.warnings.stored, run)
	delete(m.warnings.transient, run)
}
