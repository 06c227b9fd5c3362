package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"berth/internal/pod"
)

func (m *Manager) prepareEmptyDir(ctx context.Context, run pod.RunID, spec *pod.Spec, volume pod.Volume) (string, error) {
	name, limit, group := hashFileName(volume.Name), volume.EmptyDir.SizeLimit, spec.FSGroup
	if volume.EmptyDir.Memory {
		if podLimit := spec.ComputeMemoryLimit(); podLimit > 0 && (limit == 0 || podLimit < limit) {
			limit = podLimit
		}
		dir := filepath.Join(m.subdirectoryPath(run, subdirMemory), name)
		return dir, mountMemoryDir(dir, limit, group)
	}
	parent := filepath.Join(m.scratchDir(run), name)
	if limit > 0 {
		image := parent + ".img"
		parent = filepath.Join(m.subdirectoryPath(run, subdirSized), name)
		if err := mountSizedDir(ctx, parent, image, limit); err != nil {
			return "", fmt.Errorf("apply sizeLimit: %w", err)
		}
	}
	return populateAtomically(parent, func(dir string) error { return setModeAndGroup(dir, 0o777, group) })
}

// populateAtomically returns the subdirectory "data" of parent. If that does not exist, it calls populate on a temporary
// directory and renames it, so that "data" is never incomplete.
func populateAtomically(parent string, populate func(dir string) error) (string, error) {
	data, partial := filepath.Join(parent, "data"), filepath.Join(parent, "partial")
	if _, err := os.Lstat(data); !os.IsNotExist(err) {
		return data, err
	}
	if err := os.MkdirAll(partial, 0o700); err != nil {
		return "", err
	}
	if err := populate(partial); err != nil {
		return "", err
	}
	return data, os.Rename(partial, data)
}

// setModeAndGroup sets the mode of dir. If group is not nil, it also sets the group and the setgid bit.
func setModeAndGroup(dir string, mode fs.FileMode, group *uint32) error {
	if group != nil {
		if err := os.Chown(dir, -1, int(*group)); err != nil {
			return err
		}
		mode |= fs.ModeSetgid
	}
	return os.Chmod(dir, mode)
}

func mountMemoryDir(dir string, limit int64, group *uint32) error {
	if mounted, err := ensureMountPoint(dir); mounted || err != nil {
		return err
	}
	options := "mode=1777"
	if group != nil {
		options = fmt.Sprintf("mode=3777,gid=%d", *group)
	}
	if limit > 0 {
		options += fmt.Sprintf(",size=%d", limit)
	}
	return mountFilesystem(tmpfsSource, dir, "tmpfs", 0, options)
}

// mountSizedDir enforces limit by mounting an ext4 filesystem in the sparse file image at dir. The host filesystem may not
// support quotas.
func mountSizedDir(ctx context.Context, dir, image string, limit int64) error {
	if mounted, err := ensureMountPoint(dir); mounted || err != nil {
		return err
	}
	// An image that exists holds the run's data, also if something has unmounted it.
	if _, err := os.Lstat(image); os.IsNotExist(err) {
		if err := createSizedImage(ctx, image, limit); err != nil {
			return err
		}
	}
	_, _, err := runHostCommand(ctx, "mount", "-t", "ext4", "-o", "loop,discard,noinit_itable,errors=continue", image, dir)
	return err
}

func createSizedImage(ctx context.Context, image string, limit int64) error {
	if err := os.MkdirAll(filepath.Dir(image), 0o700); err != nil {
		return err
	}
	partial := image + ".partial"
	// The overhead covers inode tables and reserved blocks. No journal is needed, because a reboot discards the data.
	size := limit + limit/16 + 256<<10
	if err := errors.Join(ensureFile(partial), os.Truncate(partial, size)); err != nil {
		return err
	}
	if _, _, err := runHostCommand(ctx, "mkfs.ext4", "-qF", "-m0", "-b4096", "-i8192", "-O^has_journal,^resize_inode", partial); err != nil {
		return errors.Join(err, os.Remove(partial))
	}
	return os.Rename(partial, image)
}

// bindHostPath bind-mounts a memory volume at TmpfsMountRoot/volume. It replaces the mount of an earlier run, and stacks on
// top of a mount that konlet made.
func (m *Manager) bindHostPath(run pod.RunID, volume string) error {
	source := filepath.Join(m.subdirectoryPath(run, subdirMemory), hashFileName(volume))
	if _, err := os.Lstat(source); os.IsNotExist(err) || !isFileName(volume) {
		return nil // No container mounts this volume, or its name is not a valid path element.
	}
	target := filepath.Join(TmpfsMountRoot, volume)
	defer m.lockResource(target)()
	if err := errors.Join(m.recordClaim(run, subdirHostBinds, volume), os.MkdirAll(target, 0o755)); err != nil {
		return err
	}
	top, err := findTopMount(target)
	if err == nil && top != nil && top.Source == tmpfsSource {
		err = unix.Unmount(target, unix.MNT_DETACH)
	}
	if err != nil {
		return fmt.Errorf("replace %s: %w", target, err)
	}
	return mountFilesystem(source, target, "", unix.MS_BIND, "")
}

// unbindHostPath reverts bindHostPath, unless a later run has replaced the mount.
func (m *Manager) unbindHostPath(run pod.RunID, claim string) error {
	volume := filepath.Base(claim)
	target := filepath.Join(TmpfsMountRoot, volume)
	defer m.lockResource(target)()
	targetInfo, targetErr := os.Stat(target)
	sourceInfo, sourceErr := os.Stat(filepath.Join(m.subdirectoryPath(run, subdirMemory), hashFileName(volume)))
	if targetErr != nil || sourceErr != nil || !os.SameFile(targetInfo, sourceInfo) {
		return nil
	}
	if err := unix.Unmount(target, unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount %s: %w", target, err)
	}
	_ = os.Remove(target) // This fails if konlet's mount is underneath.
	return nil
}

func isFileName(name string) bool {
	return filepath.IsLocal(name) && name != "." && filepath.Base(name) == name && len(name) <= 200
}
