package home

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// fileIndexDir starts with a dot, so it cannot collide with a pod name.
const fileIndexDir = ".ledgers"

// fileIndex distinguishes the files that Berth wrote in a home from the pod's own files. It is stored outside the home,
// where the pod cannot modify it, and exists from the creation of the home until Uninstall.
type fileIndex struct {
	// Launchables are the launchable names of all revisions so far.
	Launchables []string `json:"launchables,omitempty"`
	// Env holds the relative paths of the variable files that Berth wrote.
	Env []string `json:"env,omitempty"`
	// Launched is set by the first Activate.
	Launched bool `json:"launched,omitempty"`
}

func (m *Manager) fileIndexPath(name pod.Name) string {
	return filepath.Join(m.dir, fileIndexDir, string(name))
}

func (m *Manager) readFileIndex(name pod.Name) (fileIndex, error) {
	var index fileIndex
	data, err := os.ReadFile(m.fileIndexPath(name))
	if errors.Is(err, fs.ErrNotExist) {
		return index, nil
	} else if err != nil {
		return index, err
	}
	if json.Unmarshal(data, &index) != nil {
		return fileIndex{}, nil // A power failure lost the index, along with the files that it listed.
	}
	return index, nil
}

// writeFileIndex does not call fsync, which would delay the launch until the newly unpacked artifact is flushed too.
func (m *Manager) writeFileIndex(name pod.Name, index fileIndex) error {
	index.Launchables = slices.Compact(slices.Sorted(slices.Values(index.Launchables)))
	index.Env = slices.Compact(slices.Sorted(slices.Values(index.Env)))
	data, err := json.Marshal(index)
	if err != nil {
		return err
	}
	if old, err := os.ReadFile(m.fileIndexPath(name)); err == nil && slices.Equal(old, data) {
		return nil
	}
	if err := os.MkdirAll(filepath.Join(m.dir, fileIndexDir), 0o700); err != nil {
		return err
	}
	return fsutil.ReplaceFile(m.fileIndexPath(name), data)
}
