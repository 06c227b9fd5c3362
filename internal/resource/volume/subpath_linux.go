package volume

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/errdefs"
)

// MountSubPath bind-mounts mount.SubPath at mount.Target, after creating it as a directory if it is missing. Replacing the
// subPath with a symlink afterward has no effect on the mount. It is a no-op if mount.Target is already mounted.
func MountSubPath(mount supervisorapi.SubPathMount) error {
	if mounted, _ := mountinfo.Mounted(mount.Target); mounted { // The error for a missing Target means that it is not mounted.
		return nil
	}
	if err := bindSubPath(mount); errors.Is(err, unix.EXDEV) {
		return errdefs.Permanent(fmt.Errorf("subPath %q: a symbolic link resolves outside the volume", mount.SubPath))
	} else if err != nil {
		return fmt.Errorf("subPath %q: %w", mount.SubPath, err)
	}
	return nil
}

func bindSubPath(mount supervisorapi.SubPathMount) error {
	// Use only the file descriptor from here on, because a running container can replace any component of the path.
	fd, err := openBeneath(mount.VolumePath, mount.SubPath)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := errors.Join(unix.Fstat(fd, &stat), os.MkdirAll(filepath.Dir(mount.Target), 0o700)); err != nil {
		return err
	}
	_ = os.Remove(mount.Target) // An interrupted attempt may have left a mount point of the wrong file type.
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = os.Mkdir(mount.Target, 0o700)
	} else {
		err = ensureFile(mount.Target)
	}
	if err != nil {
		return err
	}
	if err := mountFilesystem(fmt.Sprintf("/proc/self/fd/%d", fd), mount.Target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return mountFilesystem("", mount.Target, "", unix.MS_SLAVE|unix.MS_REC, "")
}

// openBeneath returns an O_PATH descriptor for subPath, resolved with RESOLVE_BENEATH in volume. It creates missing
// directories with the mode of the volume's root.
func openBeneath(volume, subPath string) (int, error) {
	root, err := unix.Open(volume, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root)
	var top unix.Stat_t
	if err := unix.Fstat(root, &top); err != nil {
		return -1, err
	}
	open := func(name string) (int, error) {
		for {
			fd, err := unix.Openat2(root, name, &unix.OpenHow{
				Flags:   unix.O_PATH | unix.O_CLOEXEC,
				Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS,
			})
			if !errors.Is(err, unix.EAGAIN) { // EAGAIN: a rename or mount on the host raced with the resolution of "..".
				return fd, err
			}
		}
	}
	current := "."
	fd, err := open(current)
	for name := range strings.SplitSeq(subPath, "/") {
		if err != nil {
			break
		}
		parent := fd
		current += "/" + name
		fd, err = open(current)
		if errors.Is(err, unix.ENOENT) {
			err = mkdirAt(parent, name, top.Mode&^unix.S_IFMT)
			if err == nil {
				fd, err = open(current)
			}
		}
		unix.Close(parent)
	}
	return fd, err
}

func mkdirAt(parent int, name string, mode uint32) error {
	if err := unix.Mkdirat(parent, name, mode); errors.Is(err, unix.EEXIST) {
		return nil
	} else if err != nil {
		return err
	}
	fd, err := unix.Openat(parent, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fchmod(fd, mode)
}
