//go:build !linux

package fsutil

import "os"

// RemoveAll deletes path recursively. A Windows mount point is a reparse point, which is unlinked and not traversed.
func RemoveAll(path string) error { return os.RemoveAll(path) }
