//go:build unix

package fsutil

import (
	"errors"
	"os"
)

// SyncDir calls fsync(2) on the directory at path, which makes created, renamed and removed entries durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
