// Package termination stores the termination message of each container's last exit.
//
// A message is a container's own text, so it can contain secrets. It is stored only in memory, and is not part of the status that
// the reconciler publishes. AddMessages adds it to the responses of the local control socket.
package termination

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/state/layout"
)

// MaxMessageBytes limits the size of a message, as in Kubernetes.
const MaxMessageBytes = 4096

// Store keeps one file per container, at POD/RUN/CONTAINER. It outlives the release of a run, so that a job keeps its message.
type Store struct {
	dir string
}

// NewStore returns the store in the run directory of paths. It performs no I/O.
func NewStore(paths layout.Layout) Store {
	return Store{dir: filepath.Join(paths.RunDir, "termination")}
}

func (s Store) getPodDir(name pod.Name) string { return filepath.Join(s.dir, string(name)) }

func (s Store) getRunDir(runID pod.RunID) string {
	return filepath.Join(s.getPodDir(runID.Pod), runID.String())
}

// SaveMessage replaces the message of a container with the last MaxMessageBytes of message. An empty message deletes it.
func (s Store) SaveMessage(runID pod.RunID, container, message string) error {
	path := filepath.Join(s.getRunDir(runID), container)
	if message == "" {
		return fsutil.RemoveAll(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return fsutil.ReplaceFile(path, []byte(KeepTail(message, MaxMessageBytes)))
}

// KeepTail returns the last maxBytes of text, without any invalid UTF-8.
func KeepTail(text string, maxBytes int) string {
	return strings.ToValidUTF8(text[max(len(text)-maxBytes, 0):], "")
}

// AddMessages returns a copy of report in which each container that has exited has its TerminationMessage.
func (s Store) AddMessages(report pod.Report) pod.Report {
	report.Pods = slices.Clone(report.Pods)
	for i := range report.Pods {
		status := &report.Pods[i]
		status.Containers = slices.Clone(status.Containers)
		runDir := s.getRunDir(pod.RunID{Pod: status.Name, RunNumber: status.RunNumber})
		for j := range status.Containers {
			if container := &status.Containers[j]; container.FinishedAt != nil {
				message, _ := os.ReadFile(filepath.Join(runDir, container.Name)) // most containers leave none
				container.TerminationMessage = string(message)
			}
		}
	}
	return report
}

// RemoveEarlierRuns deletes the messages of the pod's runs before runID for which isReleased is true. It does nothing if runID
// has no message, since the status may then still describe an earlier run.
func (s Store) RemoveEarlierRuns(runID pod.RunID, isReleased func(pod.RunID) bool) error {
	storedRuns, err := layout.ListRuns(s.getPodDir(runID.Pod))
	if !slices.Contains(storedRuns, runID) {
		return err
	}
	for _, stored := range storedRuns {
		if stored.RunNumber < runID.RunNumber && isReleased(stored) {
			err = errors.Join(err, fsutil.RemoveAll(s.getRunDir(stored)))
		}
	}
	return err
}

// RemovePod deletes all messages of the pod name.
func (s Store) RemovePod(name pod.Name) error { return fsutil.RemoveAll(s.getPodDir(name)) }
