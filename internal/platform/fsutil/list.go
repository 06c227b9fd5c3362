package fsutil

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// ListNames returns the sorted entry names of dir. If dir does not exist, it returns no names and no error.
func ListNames(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// RemoveAllExcept deletes every entry of dir except the one named keep. It continues after errors and joins them.
func RemoveAllExcept(dir, keep string) error {
	names, err := ListNames(dir)
	for _, name := range names {
		if name != keep {
			err = errors.Join(err, RemoveAll(filepath.Join(dir, name)))
		}
	}
	return err
}
