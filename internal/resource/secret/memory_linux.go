package secret

import "golang.org/x/sys/unix"

func checkMemoryBacked(dir string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return err
	}
	if stat.Type != unix.TMPFS_MAGIC && stat.Type != unix.RAMFS_MAGIC {
		return ErrNotMemoryBacked
	}
	return nil
}
