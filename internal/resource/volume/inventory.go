package volume

import (
	"os"
	"path/filepath"
	"slices"

	"berth/internal/pod"
)

// LocatePersistent maps the directory of each persistent volume to that volume, without its size and its use.
func (m *Manager) LocatePersistent() (map[string]PersistentVolume, error) {
	volumes, err := m.listPersistentNames()
	volumesByDir := make(map[string]PersistentVolume, len(volumes))
	for _, volume := range volumes {
		volumesByDir[m.persistentDir(volume)] = volume
	}
	return volumesByDir, err
}

// LocateEmptyDir returns the paths on the state directory's disk that hold the emptyDir name of run: a directory, or the
// filesystem image of one that has a size limit.
func (m *Manager) LocateEmptyDir(run pod.RunID, name string) []string {
	dir := filepath.Join(m.scratchRoot(), run.String(), hashFileName(name))
	return slices.DeleteFunc([]string{dir, dir + ".img"}, func(path string) bool {
		_, err := os.Lstat(path)
		return err != nil
	})
}
