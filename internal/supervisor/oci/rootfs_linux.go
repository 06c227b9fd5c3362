package oci

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"berth/internal/platform/osthread"
)

// WritableLayer holds the overlayfs directories of a container's writable layer.
type WritableLayer struct {
	// UpperDir may contain the files of an earlier attempt.
	UpperDir string
	// WorkDir must not have been used before, because overlayfs rejects the work directory of an earlier volatile mount.
	WorkDir string
	// MemoryDir, if set, is the parent of both. It gets a tmpfs that lasts as long as the overlay.
	MemoryDir string
}

// createDirs must be called in the overlay's mount namespace.
func (l *WritableLayer) createDirs() error {
	if l.MemoryDir != "" {
		if err := errors.Join(os.MkdirAll(l.MemoryDir, 0o700), unix.Mount("tmpfs", l.MemoryDir, "tmpfs", 0, "mode=700,size=10%")); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(l.UpperDir, 0o755); err != nil {
		return err
	}
	return os.MkdirAll(l.WorkDir, 0o755)
}

// WithMount mounts the layers at target in a new mount namespace, and calls action. The mount is read-only if writable is
// nil. Only the goroutine of action and the processes that it starts see the mount, and the kernel removes it when the last
// of them exits, so it needs no unmount.
func (r Rootfs) WithMount(target string, writable *WritableLayer, action func() error) error {
	return osthread.RunInMountNamespace(func() error {
		if err := r.mountOverlay(target, writable); err != nil {
			return fmt.Errorf("mount the image: %w", err)
		}
		return action()
	})
}

// mountOverlay changes the working directory, so the caller must be on a thread with its own mount namespace.
func (r Rootfs) mountOverlay(target string, writable *WritableLayer) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if len(r.Layers) > 0 {
		if err := unix.Chdir(filepath.Dir(r.Layers[0])); err != nil {
			return err
		}
	}
	options := "index=off,lowerdir=" + r.formatLowerDirs(target)
	if writable == nil {
		if len(r.Layers) == 0 {
			return nil
		}
		return unix.Mount("overlay", target, "overlay", unix.MS_RDONLY|unix.MS_NODEV|unix.MS_NOSUID, options)
	}
	if err := writable.createDirs(); err != nil {
		return err
	}
	// No writable layer outlives a boot. Without "volatile", each unmount would sync the whole filesystem.
	options += ",volatile,upperdir=" + escapeOverlayPath(writable.UpperDir) + ",workdir=" + escapeOverlayPath(writable.WorkDir)
	err := unix.Mount("overlay", target, "overlay", 0, options)
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("%w; the state directory's filesystem may not support overlayfs, see berth doctor", err)
	}
	// If overlayfs cannot create its files in the work directory, it reports no error and mounts read-only.
	var mounted unix.Statfs_t
	if err == nil && unix.Statfs(target, &mounted) == nil && mounted.Flags&unix.ST_RDONLY != 0 {
		return fmt.Errorf("prepare work directory %s: %w", writable.WorkDir, unix.EROFS)
	}
	return err
}

// formatLowerDirs returns the value of the lowerdir option. The paths are relative to the layers' parent, because the mount
// options must fit in one page. emptyDir is added if there are fewer than the two layers that a read-only overlay needs.
func (r Rootfs) formatLowerDirs(emptyDir string) string {
	var lowerDirs []string
	for _, layer := range slices.Backward(r.Layers) {
		lowerDirs = append(lowerDirs, escapeOverlayPath(filepath.Base(layer)))
	}
	if len(lowerDirs) < 2 {
		lowerDirs = append(lowerDirs, escapeOverlayPath(emptyDir))
	}
	return strings.Join(lowerDirs, ":")
}

func escapeOverlayPath(path string) string {
	return strings.NewReplacer(`\`, `\\`, `,`, `\,`, `:`, `\:`).Replace(path)
}
