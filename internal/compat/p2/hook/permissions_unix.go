//go:build unix

package hook

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// checkWritePermissions returns an error if the agent runs as root and another user could modify or replace the file at
// path. path must be absolute and must exist.
func checkWritePermissions(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	// Any user can add files to a world-writable sticky directory, so one is allowed only above the hook directory.
	dir := filepath.Dir(path)
	if info, err := os.Stat(dir); err != nil {
		return err
	} else if isWritableByNonRoot(info) {
		return newWritableError(dir)
	}
	return checkPathOwnership(path, 0)
}

func checkPathOwnership(path string, linkDepth int) error {
	const maxLinks = 40
	if linkDepth > maxLinks {
		return fmt.Errorf("%s: %w", path, syscall.ELOOP)
	}
	for ; ; path = filepath.Dir(path) {
		info, err := os.Lstat(path)
		switch {
		case err != nil:
			return err
		case info.Sys().(*syscall.Stat_t).Uid != 0:
			return fmt.Errorf("%s is not owned by root; use chown", path)
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := resolveLinkTarget(path)
			if err == nil {
				err = checkPathOwnership(target, linkDepth+1)
			}
			if err != nil {
				return err
			}
		case isWritableByNonRoot(info) && (!info.IsDir() || info.Mode()&fs.ModeSticky == 0):
			return newWritableError(path)
		}
		if path == "/" {
			return nil
		}
	}
}

func resolveLinkTarget(link string) (string, error) {
	target, err := os.Readlink(link)
	if err != nil || filepath.IsAbs(target) {
		return target, err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(link))
	return filepath.Join(dir, target), err
}

func isWritableByNonRoot(info fs.FileInfo) bool {
	return info.Mode()&0o002 != 0 || info.Mode()&0o020 != 0 && info.Sys().(*syscall.Stat_t).Gid != 0
}

func newWritableError(path string) error {
	return fmt.Errorf("%s is writable by users other than root; use chmod go-w", path)
}
