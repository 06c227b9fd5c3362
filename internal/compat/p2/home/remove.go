package home

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// Uninstall deletes the files that Berth and hooks created in a home, and the home itself if it is then empty. The pod's own
// files are retained. The artifact store deletes the installs.
func (m *Manager) Uninstall(name pod.Name) error {
	if !m.isInstalled(name) {
		return nil
	}
	index, err := m.readFileIndex(name)
	if err == nil {
		err = m.removeManagedFiles(name, index)
	}
	if err != nil {
		return fmt.Errorf("uninstall the home: %w", err)
	}
	return os.Remove(m.fileIndexPath(name))
}

func (m *Manager) isInstalled(name pod.Name) bool {
	_, err := os.Lstat(m.fileIndexPath(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (m *Manager) removeManagedFiles(name pod.Name, index fileIndex) error {
	root, err := os.OpenRoot(m.homePath(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	home := homeRoot{Root: root}
	matchAll := func(string) bool { return true }
	isLink := func(relativePath string) bool { return home.readLinkTarget(relativePath) != "" }
	for _, launchable := range index.Launchables {
		err = errors.Join(err,
			home.removeMatchingEntries(filepath.Join(launchable, envDir), matchAll),
			home.removeMatchingEntries(filepath.Join(launchable, installsDir), isLink),
			home.removeMatchingEntries(launchable, func(relativePath string) bool {
				return isLink(relativePath) && (filepath.Base(relativePath) == currentLink || filepath.Base(relativePath) == lastLink)
			}))
	}
	err = errors.Join(err, home.pruneConfigFiles(0, ""), home.removeMatchingEntries(configDir, func(string) bool { return false }),
		home.removeMatchingEntries(envDir, matchAll), home.removeMatchingEntries(mountsDir, matchAll),
		home.removeFile(manifestFile), home.Close())
	_ = os.Remove(m.homePath(name)) // This fails if the home is not empty.
	return err
}

// removeMatchingEntries deletes the files and symlinks in dir that satisfy predicate, and then dir if it is empty.
func (h homeRoot) removeMatchingEntries(dir string, predicate func(relativePath string) bool) error {
	if info, err := h.Lstat(dir); err != nil || !info.IsDir() {
		return nil
	}
	// If dir has too many entries to list, retain it: a pod must not be able to block its own removal.
	names, _ := h.listNames(dir)
	var err error
	for _, name := range names {
		if relativePath := filepath.Join(dir, name); predicate(relativePath) {
			err = errors.Join(err, h.removeFile(relativePath))
		}
	}
	_ = h.Remove(dir)
	return err
}

// RetainedHome is the home of an uninstalled pod that still contains the pod's own files.
type RetainedHome struct {
	Pod   pod.Name
	Bytes int64
}

// ListRetained returns the homes of uninstalled pods.
func (m *Manager) ListRetained() ([]RetainedHome, error) {
	dirs, err := fsutil.ListNames(m.dir)
	var retained []RetainedHome
	for _, dir := range dirs {
		name, err := pod.ParseName(dir)
		if err == nil && !m.isInstalled(name) {
			retained = append(retained, RetainedHome{Pod: name, Bytes: fsutil.MeasureTree(m.homePath(name)).AllocatedBytes})
		}
	}
	return retained, err
}

// Delete deletes the home of an uninstalled pod, including the pod's own files.
func (m *Manager) Delete(name pod.Name) error {
	if m.isInstalled(name) {
		return fmt.Errorf("pod %s is installed; remove its key before deleting its home", name)
	}
	return fsutil.RemoveAll(m.homePath(name))
}
