package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// seedRecord describes what an image volume was seeded with. A volume whose record is missing or corrupt counts as written
// to, unless it equals the directory of an image, so a record needs no fsync. Its JSON form is stored.
type seedRecord struct {
	Seed treeDigest `json:"seed,omitzero"`
	// MountPoints are the relative paths that the container runtime creates in the volume. They are not writes of the pod.
	MountPoints []string `json:"mountPoints,omitempty"`
	// MatchingImage is the digest of the last image that had nothing to add to the volume.
	MatchingImage string `json:"image,omitempty"`
	// Warnings name other directories that may hold the data that belongs in this volume.
	Warnings []warning `json:"warnings,omitempty"`
	// HasNameCollision is set for a named volume that a claim created while an external volume had its name.
	HasNameCollision bool `json:"nameCollision,omitempty"`
	// EmbeddedFiles maps the path of each embedded file in a volume of bind directories to the hash of the content last written.
	EmbeddedFiles map[string]pod.Hash `json:"embeddedFiles,omitempty"`
}

// readSeedRecord returns the zero value if the record is missing or corrupt.
func (m *Manager) readSeedRecord(volume PersistentVolume) seedRecord {
	record, _ := fsutil.ReadJSON[seedRecord](m.seedRecordPath(volume))
	return record
}

// saveSeedRecord only logs a failure, so that a full or read-only disk does not keep a pod from its data.
func (m *Manager) saveSeedRecord(volume PersistentVolume, record seedRecord) {
	err := os.MkdirAll(filepath.Dir(m.seedRecordPath(volume)), 0o700)
	if err == nil {
		err = fsutil.ReplaceJSON(m.seedRecordPath(volume), record)
	}
	if err != nil {
		m.opts.Log.Warn("cannot save the seed record of an image volume", "volume", volume.String(), "error", err)
	}
}

// isUnwritten reports whether dir is shown to hold the seed and nothing else.
func (r seedRecord) isUnwritten(ctx context.Context, dir string) bool {
	return r.Seed.matchesTree(ctx, dir, r.MountPoints)
}

// addMountPoints records those of runtimePaths that do not exist in dir yet.
func (r *seedRecord) addMountPoints(dir string, runtimePaths []string) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return // The paths then count as writes.
	}
	defer root.Close()
	for _, name := range runtimePaths {
		if _, err := root.Lstat(name); os.IsNotExist(err) && !slices.Contains(r.MountPoints, name) {
			r.MountPoints = append(r.MountPoints, name)
		}
	}
}

// listRuntimePaths returns the paths inside the volume at mountPath that the container runtime creates if they are missing:
// mount points, the working directory and their parents. They are relative to mountPath.
func (req MountRequest) listRuntimePaths(mountPath string) []string {
	containerPaths := slices.Concat(req.RuntimePaths, req.ImageVolumes)
	for _, mount := range req.Mounts {
		containerPaths = append(containerPaths, mount.Path)
	}
	var names []string
	for _, containerPath := range containerPaths {
		for name := path.Join("/", containerPath); name != mountPath && pod.IsPathWithin(name, mountPath); name = path.Dir(name) {
			names = append(names, strings.TrimPrefix(name, mountPath+"/"))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// imageDirectory is the directory of an image from which a volume is seeded.
type imageDirectory struct {
	withRootfs func(use func(root string) error) error
	path       string
	// tempDir holds the empty directory that stands in for a path that the image lacks.
	tempDir string
}

func (m *Manager) newImageDirectory(req MountRequest, mountPath string) imageDirectory {
	return imageDirectory{withRootfs: req.WithRootfs, path: mountPath, tempDir: filepath.Join(m.runsRoot(), req.Run.String())}
}

// withSource calls use with a host path of the directory, which is valid only during the call and on its thread.
func (d imageDirectory) withSource(use func(source string) error) error {
	return d.withRootfs(func(root string) error {
		source, err := securejoin.SecureJoin(root, d.path)
		if err != nil {
			return err
		}
		switch info, err := os.Stat(source); {
		case os.IsNotExist(err):
			return d.withEmptySource(use)
		case err != nil:
			return err
		case !info.IsDir():
			return errdefs.Permanent(fmt.Errorf("%s is not a directory in the image", d.path))
		}
		return use(source)
	})
}

func (d imageDirectory) withEmptySource(use func(source string) error) error {
	source, err := createStagingDir(d.tempDir)
	if err != nil {
		return err
	}
	mode := os.FileMode(0o755)
	if d.path == "/tmp" {
		mode = os.ModeSticky | 0o777
	}
	if err = os.Chmod(source, mode); err == nil {
		err = use(source)
	}
	return errors.Join(err, os.Remove(source))
}

func (d imageDirectory) copyTo(ctx context.Context, target string) error {
	if err := d.withSource(func(source string) error { return copyTree(ctx, source, target) }); err != nil {
		return fmt.Errorf("copy from image: %w", err)
	}
	return nil
}

// stageCopy returns a new, durable copy of the directory in parent.
func (d imageDirectory) stageCopy(ctx context.Context, parent string) (string, error) {
	stagingDir, err := createStagingDir(parent)
	if err != nil {
		return "", err
	}
	if err = d.copyTo(ctx, stagingDir); err == nil {
		err = syncTree(stagingDir)
	}
	if err != nil {
		return "", errors.Join(err, fsutil.RemoveAll(stagingDir))
	}
	return stagingDir, nil
}

// computeRecord returns the record of a volume that has just been seeded from the directory.
func (d imageDirectory) computeRecord(ctx context.Context, runtimePaths []string) (record seedRecord, err error) {
	err = d.withSource(func(source string) error {
		record, err = computeSeedRecord(ctx, source, runtimePaths)
		return err
	})
	return record, err
}

func computeSeedRecord(ctx context.Context, dir string, runtimePaths []string) (seedRecord, error) {
	seed, err := computeTreeDigest(ctx, dir)
	record := seedRecord{Seed: seed}
	record.addMountPoints(dir, runtimePaths)
	return record, err
}
