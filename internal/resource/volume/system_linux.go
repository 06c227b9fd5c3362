package volume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"berth/internal/platform/executable"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// tmpfsSource is the mount source that identifies Berth's tmpfs mounts in the mount table.
const tmpfsSource = "berth"

func mountFilesystem(source, target, fsType string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, fsType, flags, options); err != nil {
		return &os.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

// ensureMountPoint creates dir with mode 0700, and reports whether a filesystem is already mounted on it.
func ensureMountPoint(dir string) (mounted bool, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return false, err
	}
	return mountinfo.Mounted(dir)
}

// findTopMount returns the topmost mount whose mount point is path, or nil if there is none.
func findTopMount(path string) (*mountinfo.Info, error) {
	path, err := filepath.EvalSymlinks(path)
	if os.IsNotExist(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	if len(mounts) == 0 {
		return nil, err
	}
	return mounts[len(mounts)-1], nil
}

// listMountsWithin returns the mounts at and below dir. It accesses none of the mounts below dir.
func listMountsWithin(dir string) ([]*mountinfo.Info, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	return mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !pod.IsPathWithin(m.Mountpoint, dir), false })
}

// checkNoMounts fails if a filesystem is mounted at or below dir. A missing dir has no mounts.
func checkNoMounts(dir string) error {
	mounts, err := listMountsWithin(dir)
	if len(mounts) > 0 {
		return fmt.Errorf("%s: %w", mounts[0].Mountpoint, fsutil.ErrMountPoint)
	} else if os.IsNotExist(err) {
		return nil
	}
	return err
}

func hasReadOnlyOption(options string) bool {
	return slices.Contains(strings.Split(options, ","), "ro")
}

func getDeviceNumber(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }

// unmountRecursively lazily unmounts everything at and below target, which must be a mount point that a run owns.
func unmountRecursively(_ pod.RunID, target string) error {
	parent, err := filepath.EvalSymlinks(filepath.Dir(target))
	if os.IsNotExist(err) {
		return nil
	} else if err != nil {
		return err
	}
	target = filepath.Join(parent, filepath.Base(target))
	for {
		mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(target))
		if err != nil || len(mounts) == 0 {
			return err
		}
		// A shared, recursive bind mount propagates unmounts to its source. Make it a slave first, to preserve the host's mounts.
		// Unlike the unmount, that accesses the filesystem, which may not respond.
		if slices.ContainsFunc(mounts, func(mount *mountinfo.Info) bool { return strings.Contains(mount.Optional, "shared:") }) {
			err = unix.Mount("", target, "", unix.MS_SLAVE|unix.MS_REC, "")
		}
		if err == nil {
			err = unix.Unmount(target, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
			return nil
		} else if err != nil {
			return &os.PathError{Op: "unmount", Path: target, Err: err}
		}
	}
}

// runHostCommand runs a system tool and returns its combined output and exit code. status is -1 if the process did not
// start or was killed by a signal. err includes the end of the output.
func runHostCommand(ctx context.Context, name string, args ...string) (output string, status int, err error) {
	return runHostCommandWithInput(ctx, "", name, args...)
}

func runHostCommandWithInput(ctx context.Context, input, name string, args ...string) (output string, status int, err error) {
	program, err := executable.FindSystemTool(name)
	if err != nil {
		return "", -1, err
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	if input != "" {
		cmd.Stdin = strings.NewReader(input)
	}
	cmd.Cancel = func() error { return cmd.Process.Signal(unix.SIGTERM) }
	out, err := cmd.CombinedOutput()
	if err != nil {
		const maxOutputBytes = 500
		tail := bytes.Fields(out[max(0, len(out)-maxOutputBytes):])
		err = fmt.Errorf("%s: %w: %s", name, err, bytes.Join(tail, []byte(" ")))
	}
	return strings.TrimSpace(string(out)), cmd.ProcessState.ExitCode(), err
}
