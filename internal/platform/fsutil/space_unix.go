//go:build unix

package fsutil

import (
	"os"

	"golang.org/x/sys/unix"
)

const (
	minFreeInodes = 2048
	// readOnlyFlag is ST_RDONLY on Linux and MNT_RDONLY on macOS.
	readOnlyFlag = 1
)

// GetDiskSpace returns the capacity of the filesystem that contains dir.
func GetDiskSpace(dir string) (DiskSpace, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return DiskSpace{}, &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	block := uint64(fs.Bsize)
	return DiskSpace{
		FreeBytes:   int64(fs.Bavail * block),
		TotalBytes:  int64(fs.Blocks * block),
		LowOnInodes: fs.Files > 0 && fs.Ffree < minFreeInodes, // btrfs allocates inodes dynamically and reports 0
		FreeInodes:  int64(fs.Ffree),
		TotalInodes: int64(fs.Files),
		ReadOnly:    fs.Flags&readOnlyFlag != 0,
	}, nil
}
