package fsutil

import (
	"os"

	"golang.org/x/sys/unix"
)

// SyncTree makes the file or directory tree at path durable. It flushes the whole filesystem with syncfs(2), which takes
// one journal commit instead of one per file.
func SyncTree(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}
