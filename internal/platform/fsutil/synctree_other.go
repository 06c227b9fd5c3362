//go:build !linux

package fsutil

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// SyncTree makes the file or directory tree at path durable. Windows can flush only files that can be opened for writing,
// so running programs and read-only files are skipped. The cache manager's lazy writer flushes those within seconds.
func SyncTree(path string) error {
	return filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return nil
		}
		return errors.Join(file.Sync(), file.Close())
	})
}
