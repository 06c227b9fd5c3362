package bootwait

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/coreos/go-systemd/v22/util"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// mountPollTimeoutMillis bounds the delay of a cancellation, and of noticing an edit of /etc/fstab.
const mountPollTimeoutMillis = 1000

// DescribeMissingMount describes a filesystem that dir needs and that is not mounted, or returns "". Those are the entries of
// /etc/fstab above and below dir, and requiredMountPoint unless it is empty.
func DescribeMissingMount(dir, requiredMountPoint string) string {
	if !util.IsRunningSystemd() {
		return ""
	}
	missing, _ := listUnmountedEntries() // An unreadable fstab mounts nothing.
	for _, entry := range missing {
		if entry.overlapsPath(dir) {
			return entry.formatNotMounted()
		}
	}
	if requiredMountPoint != "" && FindMountPoint(requiredMountPoint) != requiredMountPoint {
		return fmt.Sprintf("%s is not mounted; mount it, or uninstall Berth and install it again", requiredMountPoint)
	}
	return ""
}

// FindMountPoint returns the mount point of the filesystem that contains path, or "" for the root filesystem. path does not
// have to exist.
func FindMountPoint(path string) string {
	path = resolveSymlinks(path) + "/"
	mounts, _ := mountinfo.GetMounts(nil) // Without a mount table, only the root filesystem is known.
	longest := ""
	for _, mount := range mounts {
		if strings.HasPrefix(path, mount.Mountpoint+"/") && len(mount.Mountpoint) > len(longest) {
			longest = mount.Mountpoint
		}
	}
	return longest
}

// WaitForMounts blocks until DescribeMissingMount returns "", or returns ctx.Err(). It calls report whenever the description changes.
func WaitForMounts(ctx context.Context, dir, requiredMountPoint string, report func(reason string)) error {
	// The kernel reports a change of the mount table as a priority event on this file. os.Open is not used, because the
	// runtime's poller would consume that event.
	mountTable, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open /proc/self/mountinfo", err)
	}
	defer unix.Close(mountTable)
	for lastReason := ""; ctx.Err() == nil; {
		reason := DescribeMissingMount(dir, requiredMountPoint)
		if reason != lastReason {
			report(reason)
			lastReason = reason
		}
		if reason == "" {
			return nil
		}
		// After an interruption, the loop checks again.
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(mountTable), Events: unix.POLLPRI}}, mountPollTimeoutMillis)
	}
	return ctx.Err()
}
