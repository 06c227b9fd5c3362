package filecopy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// contentName is the name in an archive of a directory of which only the content is copied.
const contentName = "."

// resolvedPath is the file that a Location names.
type resolvedPath struct {
	// path has no symbolic link, except in its last element.
	path string
	// name is the last element that the user wrote, or contentName.
	name        string
	requiresDir bool
	// info is nil if the file does not exist.
	info fs.FileInfo
}

// resolvePath fails if the parent directory of the file does not exist.
func (l Location) resolvePath() (result resolvedPath, err error) {
	trimmed := strings.TrimRightFunc(l.Path, func(r rune) bool { return r == '/' || r == filepath.Separator })
	parent, name := filepath.Split(trimmed)
	if name == "" || name == "." || name == ".." {
		parent = l.Path
		name = contentName
	}
	result = resolvedPath{name: name, requiresDir: trimmed != l.Path || name == contentName}
	if parent, err = l.Filesystem.Resolve(cmp.Or(parent, ".")); err != nil {
		return result, err
	}
	if _, err := l.Filesystem.Lstat(parent); err != nil {
		return result, err
	}
	result.path = filepath.Join(parent, name)
	result.info, err = l.Filesystem.Lstat(result.path)
	if err == nil && isLink(result.info) && (l.FollowLink || result.requiresDir) {
		if result.path, err = l.Filesystem.Resolve(result.path); err != nil {
			return result, err
		}
		result.info, err = l.Filesystem.Lstat(result.path)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return result, nil
	case err == nil && result.requiresDir && !result.info.IsDir():
		return result, syscall.ENOTDIR
	}
	return result, err
}

func isLink(info fs.FileInfo) bool { return info.Mode()&fs.ModeSymlink != 0 }

// source is the file entry in dir.
type source struct {
	resolvedPath
	dir   *os.Root
	entry string
}

func openSource(from Location) (src source, err error) {
	err = from.runWithCredentials(func() (err error) {
		if src.resolvedPath, err = from.resolvePath(); err != nil {
			return err
		}
		if src.info == nil {
			return syscall.ENOENT
		}
		dirPath := src.path
		src.entry = "."
		if !src.info.IsDir() {
			dirPath = filepath.Dir(src.path)
			src.entry = filepath.Base(src.path)
		}
		src.dir, err = from.Filesystem.OpenDir(dirPath)
		return err
	})
	return src, describePathError(from.Path, err)
}

// destination is the directory that receives the source under name.
type destination struct {
	dir  *os.Root
	info fs.FileInfo
	name string
}

func openDestination(to Location, src source) (dst destination, err error) {
	err = to.runWithCredentials(func() error {
		target, err := to.resolvePath()
		if err != nil {
			return err
		}
		dirPath := filepath.Dir(target.path)
		dst.name = filepath.Base(target.path)
		switch {
		case target.info == nil && target.requiresDir && !src.info.IsDir():
			return errors.New("the directory does not exist")
		case target.info == nil:
		case target.info.IsDir():
			dirPath = target.path
			dst.name = src.name
		case isLink(target.info) && !isLink(src.info):
			// An earlier copy from a container may have created the link.
			return errors.New("it is a symbolic link; name its target, or end the path with a slash if that is a directory")
		case src.info.IsDir():
			return errors.New("cannot copy a directory onto a file")
		}
		if dst.info, err = to.Filesystem.Lstat(dirPath); err != nil {
			return err
		}
		dst.dir, err = to.Filesystem.OpenDir(dirPath)
		return err
	})
	return dst, describePathError(to.Path, err)
}

// describePathError replaces the operation and the path in err, which may be nil, with path.
func describePathError(path string, err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%q: %w", path, err)
}
