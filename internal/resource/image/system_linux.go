package image

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func checkImageSupport() error {
	if os.Geteuid() != 0 {
		return errors.New("container images need root; run Berth as root, as in `sudo berth dev`")
	}
	return nil
}

// setTopDirFlag sets FS_TOPDIR_FL on dir, so that ext4 allocates each new subdirectory in its own block group. Concurrent
// extractions then do not contend for one group or scan past recently deleted inodes. The flag is only an optimization
// and other filesystems reject it, so errors are ignored.
func setTopDirFlag(dir string) {
	const topDirFlag = 0x20000 // FS_TOPDIR_FL
	file, err := os.Open(dir)
	if err != nil {
		return
	}
	defer file.Close()
	if flags, err := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS); err == nil && flags&topDirFlag == 0 {
		_ = unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(flags|topDirFlag))
	}
}
