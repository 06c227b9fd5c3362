package fsutil

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrMountPoint indicates that RemoveAll found a mount point in the tree.
var ErrMountPoint = errors.New("path is a mount point; unmount it first")

// RemoveAll deletes path recursively. It does not follow symbolic links or cross mount points, including bind mounts. It
// returns nil if path does not exist.
func RemoveAll(path string) error {
	path = filepath.Clean(path)
	parent, err := os.Open(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer parent.Close()
	return removeAt(parent, filepath.Base(path))
}

func removeAt(parent *os.File, name string) error {
	parentFD := int(parent.Fd())
	err := unix.Unlinkat(parentFD, name, 0)
	if errors.Is(err, unix.EISDIR) {
		// For a mount point, unlinkat(2) returns EBUSY before it checks whether the directory is empty.
		err = unix.Unlinkat(parentFD, name, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.ENOTEMPTY) {
		if err := removeChildren(parent, name); err != nil {
			return err
		}
		err = unix.Unlinkat(parentFD, name, unix.AT_REMOVEDIR)
	}
	if err == nil || errors.Is(err, unix.ENOENT) {
		return nil
	}
	if errors.Is(err, unix.EBUSY) {
		err = ErrMountPoint
	}
	return fmt.Errorf("delete %s: %w", filepath.Join(parent.Name(), name), err)
}

func removeChildren(parent *os.File, name string) error {
	path := filepath.Join(parent.Name(), name)
	fd, err := unix.Openat2(int(parent.Fd()), name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return fmt.Errorf("delete %s: %w", path, err)
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	if unix.Faccessat(fd, ".", unix.W_OK, 0) != nil {
		// Without root, a read-only directory from an archive must be made writable first. removeAt reports any failure.
		_ = dir.Chmod(0o700)
	}
	names, err := dir.Readdirnames(-1)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var firstErr error
	for _, name := range names {
		if err := removeAt(dir, name); err != nil && firstErr == nil {
			firstErr = err
		}
	}
	return firstErr
}
