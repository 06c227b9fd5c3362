//go:build !linux

package rootdir

import (
	"io/fs"
	"os"
)

// OpenRegular opens the regular file name in root with flag.
func OpenRegular(root *os.Root, name string, flag int) (*os.File, error) {
	if info, err := root.Lstat(name); err == nil && !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: name, Err: ErrNotRegular}
	}
	return root.OpenFile(name, flag, 0)
}

// IsKernelFilesystem is false, because only Linux has procfs and sysfs.
func IsKernelFilesystem(*os.File) bool { return false }
