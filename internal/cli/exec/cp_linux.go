package exec

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/platform/filecopy"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/osthread"
	"berth/internal/platform/process"
	"berth/internal/platform/rootdir"
	"berth/internal/pod"
)

func (o *copyOptions) copyWithContainer(cmd *cobra.Command, session control.Session) error {
	defer removeSessionDir(session)
	files, err := openView(session)
	if err != nil {
		return err
	}
	defer files.tree.Close()
	root, err := rootdir.Open(rootdir.GetDescriptorPath(files.tree))
	if err != nil {
		return err
	}
	defer root.Close()
	resolved, err := root.Resolve(o.podPath)
	if err != nil {
		return err
	}
	if !files.isLive {
		if err := o.checkMissingVolumes(cmd, session, resolved); err != nil {
			return err
		}
	}
	info, err := root.Lstat(resolved)
	isFileDownload := err == nil && !info.IsDir() && !o.isUpload
	err = o.transferFiles(cmd, filecopy.Location{Filesystem: root, Path: o.podPath})
	switch {
	case isInVolume(root, session.Mounts, resolved):
	case isFileDownload && err == nil: // An open file outlives its container.
	case files.isLive && session.ProcessID.HasExited():
		return fmt.Errorf("container %s exited during the copy, so files outside of its volumes may be missing", session.Container)
	case files.isLive || err == nil:
	case !session.HasImage:
		return fmt.Errorf("%w; pod %s is not running and has no stored image, so only its volumes have files", err, o.pod)
	case errors.Is(err, unix.EROFS):
		return fmt.Errorf("%w; container %s is not running, so only its volumes are writable", err, session.Container)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w; container %s is not running, so it has only the files of its image and volumes", err, session.Container)
	}
	return err
}

// checkMissingVolumes fails if resolved is in a volume that does not exist now, and warns about those below it.
func (o *copyOptions) checkMissingVolumes(cmd *cobra.Command, session control.Session, resolved string) error {
	var innermost control.SessionMount
	for _, mount := range session.Mounts {
		if pod.IsPathWithin(resolved, mount.Destination) {
			innermost = mount // Parents come first.
		} else if mount.Source == "" && !o.isUpload && pod.IsPathWithin(mount.Destination, resolved) {
			cmdutil.PrintWarnings(cmd, fmt.Sprintf("skipped the volume at %q: it is available only while the pod runs", mount.Destination))
		}
	}
	if innermost.Destination != "" && innermost.Source == "" {
		return fmt.Errorf("the volume at %q is available only while pod %s runs", innermost.Destination, o.pod)
	}
	return nil
}

func isInVolume(root rootdir.Dir, mounts []control.SessionMount, resolved string) bool {
	return slices.ContainsFunc(mounts, func(mount control.SessionMount) bool {
		destination, err := root.Resolve(mount.Destination)
		return err == nil && pod.IsPathWithin(resolved, path.Clean(destination))
	})
}

// removeSessionDir ignores a failure, because the agent repeats the removal when this process has exited.
func removeSessionDir(session control.Session) { _ = fsutil.RemoveAll(session.Dir) }

// runAsUser calls action on a thread whose effective IDs are those of user. Raw system calls leave the other threads unchanged.
func runAsUser(user process.User, action func() error) error {
	return osthread.RunOnDedicatedThread(func() error {
		var groups []int
		for _, gid := range user.Groups {
			groups = append(groups, int(gid))
		}
		if err := unix.Setgroups(groups); err != nil {
			return fmt.Errorf("set the groups of user %d: %w", user.UID, err)
		}
		const unchanged = ^uintptr(0)
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(user.GID), unchanged); errno != 0 {
			return fmt.Errorf("switch to group %d: %w", user.GID, errno)
		}
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(user.UID), unchanged); errno != 0 {
			return fmt.Errorf("switch to user %d: %w", user.UID, errno)
		}
		return action()
	})
}
