// Package fsutil provides atomic and durable file replacement, recursive deletion that never crosses a mount point, and
// disk usage queries.
package fsutil

import (
	"io/fs"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"
)

// WriteFileDurable atomically replaces path and returns when data is durable. After a crash or a power failure, the file
// has either its old or its new content.
func WriteFileDurable(path string, data []byte, mode fs.FileMode) error {
	if err := atomicwriter.WriteFile(path, data, mode); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}
