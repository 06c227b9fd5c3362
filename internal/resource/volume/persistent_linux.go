package volume

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// prepareNamedVolume returns the directory of a named volume. If it has SeedFromImage or belongs to a konlet declaration, mount
// seeds it from the image as in Docker. Any other new one is empty, as a claim is in Kubernetes, and every user can write to it.
func (m *Manager) prepareNamedVolume(ctx context.Context, req MountRequest, declared pod.Volume, mount pod.Mount) (string, error) {
	if dir, err := m.findExternalVolume(req.Spec, declared); dir != "" || err != nil {
		return dir, err
	}
	volume := PersistentVolume{Name: declared.NamedVolume}
	dir := m.persistentDir(volume)
	defer m.lockResource(dir)()
	exists, err := m.claimPersistent(req.Run, volume)
	isDocker := isDockerVolume(req.Spec, declared)
	isSeeded := isDocker && !mount.NoCopy && mount.SubPath == ""
	source := m.newImageDirectory(req, path.Join("/", mount.Path))
	var stagingDir string
	switch {
	case err != nil || exists && !isSeeded:
		return dir, err
	case exists:
		return dir, m.seedEmptyVolume(ctx, req.Run, volume, source)
	case isSeeded:
		stagingDir, err = source.stageCopy(ctx, m.scratchDir(req.Run))
	case isDocker:
		stagingDir, err = stageEmptyDir(m.scratchDir(req.Run), 0o755)
	default:
		stagingDir, err = stageEmptyDir(m.scratchDir(req.Run), 0o777)
		err = errors.Join(err, m.recordNameCollision(volume))
	}
	if err != nil {
		return "", err
	}
	return dir, commitStagingDir(stagingDir, dir)
}

// stageEmptyDir returns a new, durable directory with mode in parent.
func stageEmptyDir(parent string, mode fs.FileMode) (string, error) {
	stagingDir, err := createStagingDir(parent)
	if err != nil {
		return "", err
	}
	return stagingDir, errors.Join(os.Chmod(stagingDir, mode), fsutil.SyncDir(stagingDir))
}

// isDockerVolume reports whether the named volume declared of spec behaves as in Docker, and not as a claim does in Kubernetes.
func isDockerVolume(spec *pod.Spec, declared pod.Volume) bool {
	return declared.SeedFromImage || spec.Compat.EmulatesDocker()
}

// findExternalVolume returns the external directory for the named volume declared of spec, or "". A claim never uses one. A volume
// of Berth takes precedence, unless a claim created it while the external one existed.
func (m *Manager) findExternalVolume(spec *pod.Spec, declared pod.Volume) (string, error) {
	if !isDockerVolume(spec, declared) {
		return "", nil
	}
	volume := PersistentVolume{Name: declared.NamedVolume}
	if _, err := os.Lstat(m.persistentDir(volume)); !os.IsNotExist(err) && !m.readSeedRecord(volume).HasNameCollision {
		return "", nil
	}
	return m.lookUpExternalVolume(volume.Name)
}

// recordNameCollision keeps the new volume of a claim from replacing an external volume of the same name in other pods.
func (m *Manager) recordNameCollision(volume PersistentVolume) error {
	// An error does not show that there is no such volume.
	if dir, err := m.lookUpExternalVolume(volume.Name); dir == "" && err == nil {
		return nil
	}
	path := m.seedRecordPath(volume)
	content, err := json.Marshal(seedRecord{HasNameCollision: true})
	return errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), fsutil.WriteFileDurable(path, content, 0o600))
}

func (m *Manager) lookUpExternalVolume(name string) (string, error) {
	if !isFileName(name) || m.opts.FindExternalVolume == nil {
		return "", nil
	}
	return m.opts.FindExternalVolume(name)
}

func (m *Manager) applyFSGroupToNamedVolume(ctx context.Context, spec *pod.Spec, declared pod.Volume) error {
	externalDir, err := m.findExternalVolume(spec, declared)
	if err != nil {
		return err
	}
	return applyFSGroup(ctx, cmp.Or(externalDir, m.persistentDir(PersistentVolume{Name: declared.NamedVolume})), *spec.FSGroup)
}

// claimPersistent protects volume from deletion until run is released, and reports whether it exists.
func (m *Manager) claimPersistent(run pod.RunID, volume PersistentVolume) (exists bool, err error) {
	dir := m.persistentDir(volume)
	if len(filepath.Base(dir)) > unix.NAME_MAX {
		return false, errdefs.Permanent(fmt.Errorf("escaped volume name exceeds %d bytes", unix.NAME_MAX))
	}
	defer m.lockResource(persistentClaimsLock)()
	if err := m.recordClaim(run, subdirPersistent, hashFileName(volume.relativePath())); err != nil {
		return false, err
	}
	if _, err = os.Lstat(dir); os.IsNotExist(err) {
		return false, nil
	}
	return err == nil, err
}

// ImportPersistent replaces the contents of volume with a copy of the directory source. No container that mounts volume may be
// running. Any previous contents are retained as another volume, whose path has a timestamp suffix.
func (m *Manager) ImportPersistent(ctx context.Context, volume PersistentVolume, source string) error {
	dir := m.persistentDir(volume)
	if _, err := os.Lstat(dir); os.IsNotExist(err) {
		return ErrNotFound
	}
	stagingRoot := filepath.Join(m.opts.StateDir, "volumes", "import")
	if err := fsutil.RemoveAll(stagingRoot); err != nil {
		return err
	}
	stagingDir, err := createStagingDir(stagingRoot)
	if err != nil {
		return err
	}
	if err = copyTree(ctx, source, stagingDir); err == nil {
		err = syncTree(stagingDir)
	}
	if err != nil {
		return errors.Join(err, fsutil.RemoveAll(stagingDir))
	}
	if os.Remove(dir) != nil {
		if err := os.Rename(dir, newRetainedPath(dir)); err != nil {
			return err
		}
	}
	return commitStagingDir(stagingDir, dir)
}

// createStagingDir creates a uniquely named directory in parent, because a cp process that outlived a killed agent may
// still be writing to the previous one.
func createStagingDir(parent string) (string, error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "copy")
}

// copyTree copies source to target. It preserves owners, modes, times, links and extended attributes.
func copyTree(ctx context.Context, source, target string) error {
	_, _, err := runHostCommand(ctx, "cp", "--archive", "--no-target-directory", "--", source, target)
	return err
}

// syncTree makes dir durable. For an empty directory it does not flush the whole filesystem.
func syncTree(dir string) error {
	if isEmptyDir(dir) {
		return fsutil.SyncDir(dir)
	}
	return fsutil.SyncTree(dir)
}

func commitStagingDir(stagingDir, dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	if err := os.Rename(stagingDir, dir); err != nil {
		return err
	}
	return fsutil.SyncDir(filepath.Dir(dir))
}
