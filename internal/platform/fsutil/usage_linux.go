package fsutil

import (
	"io/fs"
	"syscall"

	"github.com/moby/sys/mountinfo"
)

// statBlockBytes is the unit of Stat_t.Blocks.
const statBlockBytes = 512

// listMountPointsBelow returns the set of mount points below dir, which must be absolute and contain no symbolic link.
func listMountPointsBelow(dir string) map[string]bool {
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(dir)) // Without /proc, no mount is known.
	mountPoints := map[string]bool{}
	for _, mount := range mounts {
		mountPoints[mount.Mountpoint] = mount.Mountpoint != dir
	}
	return mountPoints
}

func getAllocatedBytes(info fs.FileInfo) int64 {
	return info.Sys().(*syscall.Stat_t).Blocks * statBlockBytes
}

// identifyLinkedFile returns the ID of a file, and whether it has more than one hard link.
func identifyLinkedFile(_ string, info fs.FileInfo) (id fileID, hasOtherLinks bool) {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{device: stat.Dev, inode: stat.Ino}, !info.IsDir() && stat.Nlink > 1
}

func isOnSameDevice(a, b fs.FileInfo) bool {
	return a.Sys().(*syscall.Stat_t).Dev == b.Sys().(*syscall.Stat_t).Dev
}
