package history

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// manifestDirectory is the path of a directory that has the file POD/HASH for each manifest. Only its owner can read it.
type manifestDirectory string

func (d manifestDirectory) getPodPath(name pod.Name) string {
	return filepath.Join(string(d), string(name))
}

// getPath uses only the last element of hash, because a corrupt record can have any value there.
func (d manifestDirectory) getPath(name pod.Name, hash pod.Hash) string {
	return filepath.Join(d.getPodPath(name), filepath.Base(string(hash)))
}

// readManifest returns an error unless the file's content has the given hash.
func (d manifestDirectory) readManifest(name pod.Name, hash pod.Hash) (string, error) {
	path := d.getPath(name, hash)
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	if actual := pod.ComputeHash(string(content)); actual != hash {
		return "", fmt.Errorf("%s is corrupt: its SHA-256 is %s", path, actual)
	}
	return string(content), nil
}

// readManifests returns the pod's manifests, without those that are unreadable or corrupt.
func (d manifestDirectory) readManifests(name pod.Name) manifestSet {
	manifests := manifestSet{}
	fileNames, _ := fsutil.ListNames(d.getPodPath(name))
	for _, fileName := range fileNames {
		if text, err := d.readManifest(name, pod.Hash(fileName)); err == nil {
			manifests[pod.Hash(fileName)] = text
		}
	}
	return manifests
}

// writeManifest replaces a file atomically, and does not sync it.
func (d manifestDirectory) writeManifest(name pod.Name, hash pod.Hash, text string) error {
	if err := os.MkdirAll(d.getPodPath(name), 0o700); err != nil {
		return err
	}
	return fsutil.ReplaceFile(d.getPath(name, hash), []byte(text))
}

// writeManifestDurably creates a file or replaces a corrupt one, and returns when the file and its directories are durable.
func (d manifestDirectory) writeManifestDurably(name pod.Name, hash pod.Hash, text string) error {
	if _, err := d.readManifest(name, hash); err == nil {
		return nil
	}
	if err := os.MkdirAll(d.getPodPath(name), 0o700); err != nil {
		return err
	}
	if err := errors.Join(fsutil.SyncDir(filepath.Dir(string(d))), fsutil.SyncDir(string(d))); err != nil {
		return err
	}
	return fsutil.WriteFileDurable(d.getPath(name, hash), []byte(text), 0o600)
}

func (d manifestDirectory) removeManifest(name pod.Name, hash pod.Hash) error {
	return fsutil.RemoveAll(d.getPath(name, hash))
}

// removeManifestsExcept also removes the temporary files of interrupted writes, other than those for a retained manifest.
func (d manifestDirectory) removeManifestsExcept(name pod.Name, retained []pod.Hash) error {
	fileNames, err := fsutil.ListNames(d.getPodPath(name))
	for _, fileName := range fileNames {
		if !slices.ContainsFunc(retained, func(hash pod.Hash) bool { return fileName == string(hash) || fileName == "."+string(hash) }) {
			err = errors.Join(err, fsutil.RemoveAll(filepath.Join(d.getPodPath(name), fileName)))
		}
	}
	return err
}

func (d manifestDirectory) removePod(name pod.Name) error {
	return fsutil.RemoveAll(d.getPodPath(name))
}

// removePodsExcept ignores errors, because the next start of the agent tries again.
func (d manifestDirectory) removePodsExcept(retained []pod.Name) {
	fileNames, _ := fsutil.ListNames(string(d))
	for _, fileName := range fileNames {
		if !slices.Contains(retained, pod.Name(fileName)) {
			_ = d.removePod(pod.Name(fileName))
		}
	}
}
