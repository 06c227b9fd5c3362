package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// persistentClaimsLock names the lock that serializes claiming a persistent volume with deleting one.
const persistentClaimsLock = "persistent claims"

// PersistentVolume is a volume that outlives its pod: either a named volume, identified by Name, or an image VOLUME,
// identified by Pod, Container and Path.
type PersistentVolume struct {
	Name      string   `json:"name,omitempty"`
	Pod       pod.Name `json:"pod,omitempty"`
	Container string   `json:"container,omitempty"`
	Path      string   `json:"path,omitempty"`

	Bytes int64 `json:"bytes"`
	// InUse is true if a run has claimed the volume. It is false for a pod that is declared but has no run.
	InUse bool `json:"inUse"`
}

// ErrNotFound means that the persistent volume does not exist.
var ErrNotFound = errors.New("no such volume")

func (v PersistentVolume) String() string {
	if v.Name != "" {
		return v.Name
	}
	return fmt.Sprintf("%s/%s:%s", v.Pod, v.Container, v.Path)
}

// relativePath returns the volume's directory, relative to StateDir/volumes.
func (v PersistentVolume) relativePath() string {
	if v.Name != "" {
		return filepath.Join("named", escapePathElement(v.Name))
	}
	return filepath.Join("image", escapePathElement(string(v.Pod)), escapePathElement(v.Container), escapePathElement(v.Path))
}

// escapePathElement encodes text as a single path element that does not start with a dot. url.PathUnescape decodes it.
func escapePathElement(text string) string {
	if rest, dotted := strings.CutPrefix(text, "."); dotted {
		return "%2E" + url.PathEscape(rest)
	}
	return url.PathEscape(text)
}

func (m *Manager) persistentDir(volume PersistentVolume) string {
	return filepath.Join(m.opts.StateDir, "volumes", volume.relativePath())
}

func (m *Manager) seedRecordPath(volume PersistentVolume) string {
	return filepath.Join(m.opts.StateDir, "volumes", "seeds", hashFileName(volume.relativePath())+".json")
}

// getLateSeedDir returns the directory that holds what remains to be moved into a named volume that was seeded after its creation.
func (m *Manager) getLateSeedDir(volume PersistentVolume) string {
	return filepath.Join(m.opts.StateDir, "volumes", "seeds", hashFileName(volume.relativePath()))
}

// ContainsPath reports whether hostPath is the directory of volume, or is inside it.
func (m *Manager) ContainsPath(volume PersistentVolume, hostPath string) bool {
	return pod.IsPathWithin(path.Clean(hostPath), filepath.ToSlash(m.persistentDir(volume)))
}

// ListPersistent returns all persistent volumes. It walks each one to compute its size, unless it is in use or contains a mount point.
func (m *Manager) ListPersistent() ([]PersistentVolume, error) {
	all, err := m.listPersistentNames()
	if err != nil {
		return nil, err
	}
	isClaimed, err := m.listPersistentClaims()
	if err != nil {
		return nil, err
	}
	for i, volume := range all {
		all[i].InUse = isClaimed[hashFileName(volume.relativePath())]
		if !all[i].InUse && checkNoMounts(m.persistentDir(volume)) == nil {
			all[i].Bytes = fsutil.MeasureTree(m.persistentDir(volume)).AllocatedBytes
		}
	}
	return all, nil
}

// listPersistentClaims returns the set of the claim names of all runs for persistent volumes.
func (m *Manager) listPersistentClaims() (map[string]bool, error) {
	runs, err := m.ListRuns()
	claims := map[string]bool{}
	for _, run := range runs {
		names, listErr := fsutil.ListNames(m.subdirectoryPath(run, subdirPersistent))
		err = errors.Join(err, listErr)
		for _, name := range names {
			claims[name] = true
		}
	}
	return claims, err
}

// listPersistentNames returns all persistent volumes, without Bytes and InUse.
func (m *Manager) listPersistentNames() ([]PersistentVolume, error) {
	return listVolumesIn(filepath.Join(m.opts.StateDir, "volumes"))
}

// listVolumesIn returns each volume whose relativePath exists in dir.
func listVolumesIn(dir string) ([]PersistentVolume, error) {
	named, errNamed := fs.Glob(os.DirFS(dir), "named/*")
	image, errImage := fs.Glob(os.DirFS(dir), "image/*/*/*")
	var all []PersistentVolume
	for _, relativePath := range append(image, named...) {
		parts := strings.Split(relativePath, "/")
		for i, part := range parts {
			parts[i], _ = url.PathUnescape(part) // A directory that Berth did not create fails the comparison below.
		}
		volume := PersistentVolume{Name: parts[1]}
		if parts[0] == "image" {
			volume = PersistentVolume{Pod: pod.Name(parts[1]), Container: parts[2], Path: parts[3]}
		}
		if volume.relativePath() == filepath.FromSlash(relativePath) {
			all = append(all, volume)
		}
	}
	return all, errors.Join(errNamed, errImage)
}

// DeletePersistent deletes a volume that no run has claimed, and that contains no mount point. It renames the directory
// first, so that an interrupted call never leaves a partial volume that could be mounted.
func (m *Manager) DeletePersistent(volume PersistentVolume) error {
	if volume.Name == "" && (volume.Pod == "" || volume.Container == "" || volume.Path == "") {
		return fmt.Errorf("delete volume %s: %w", volume, ErrNotFound)
	}
	trash := filepath.Join(m.opts.StateDir, "volumes", "trash")
	defer m.lockResource(trash)()
	if err := fsutil.RemoveAll(trash); err != nil {
		return err
	}
	if err := m.moveIfUnused(volume, trash); err != nil {
		return fmt.Errorf("delete volume %s: %w", volume, err)
	}
	return fsutil.RemoveAll(trash)
}

func (m *Manager) moveIfUnused(volume PersistentVolume, to string) error {
	defer m.lockResource(persistentClaimsLock)()
	if claimants, err := m.listClaimingRuns(subdirPersistent, hashFileName(volume.relativePath())); err != nil {
		return err
	} else if len(claimants) > 0 {
		return fmt.Errorf("in use by pod %s", claimants[0].Pod)
	}
	if err := checkNoMounts(m.persistentDir(volume)); err != nil {
		return err
	}
	if err := os.Rename(m.persistentDir(volume), to); err != nil && !os.IsNotExist(err) {
		return err
	}
	return errors.Join(fsutil.RemoveAll(m.seedRecordPath(volume)), fsutil.RemoveAll(m.getLateSeedDir(volume)))
}

// FilterUncoveredPaths returns the image VOLUME paths in volumes that are not at or below one of mounts, sorted and without
// duplicates. Each of them gets an image volume.
func FilterUncoveredPaths(volumes []string, mounts []pod.Mount) []string {
	var paths []string
	for _, mountPath := range volumes {
		mountPath = path.Join("/", mountPath)
		covers := func(m pod.Mount) bool { return pod.IsPathWithin(mountPath, path.Join("/", m.Path)) }
		if mountPath != "/" && !slices.ContainsFunc(mounts, covers) {
			paths = append(paths, mountPath)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
