//go:build !linux

package unpack

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// dirHandle is an open directory in a tree. A file can have several equivalent names on these systems, so os.Root
// confines every operation as a second check.
type dirHandle struct {
	// self is this directory, and dir is its path relative to root.
	self, root *os.Root
	dir        string
}

func openRoot(dir string) (dirHandle, error) {
	root, err := os.OpenRoot(dir)
	return dirHandle{root, root, "."}, err
}

func (h dirHandle) joinPath(name string) string { return filepath.Join(h.dir, name) }

func (h dirHandle) openChild(name string) (dirHandle, error) {
	own, err := h.self.OpenRoot(name)
	return dirHandle{own, h.root, h.joinPath(name)}, err
}

// supportsBatches is false, because two entries with equivalent names would be created in no defined order.
const supportsBatches = false

func (h dirHandle) removeFile(name string) error { return h.self.Remove(name) }

func (h dirHandle) close() { h.self.Close() }

func (h dirHandle) createDir(name string) error {
	err := h.self.Mkdir(name, 0o700)
	if errors.Is(err, fs.ErrExist) {
		if info, err := h.self.Lstat(name); err == nil && info.IsDir() {
			return nil // an equivalent name of an existing directory, whose files must be kept
		}
	}
	return err
}

func (h dirHandle) createHardLink(name string, _ dirHandle, source string) error {
	return h.root.Link(source, h.joinPath(name))
}

func (h dirHandle) createSymlink(name, target string, _ fileAttrs) error {
	return h.root.Symlink(filepath.FromSlash(target), h.joinPath(name))
}

func (dirHandle) createDevice(string, *tar.Header, fileAttrs) error { return errors.ErrUnsupported }

func (h dirHandle) setAttrs(attrs fileAttrs) error { return h.setAttrsAt(".", attrs) }

func (h dirHandle) setAttrsAt(name string, attrs fileAttrs) error {
	// Always set the owner's write bit, because Windows cannot delete a read-only file.
	if err := h.self.Chmod(name, fs.FileMode(attrs.mode&0o777|0o200)); err != nil || attrs.mtime.IsZero() {
		return err
	}
	return h.self.Chtimes(name, attrs.atime, attrs.mtime)
}

type fileCreator struct{}

func (fileCreator) createFile(parentHandle dirHandle, name string, attrs fileAttrs, writeContent func(io.Writer) error) error {
	file, err := parentHandle.self.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(writeContent(file), file.Close()); err != nil {
		return err
	}
	return parentHandle.setAttrsAt(name, attrs)
}

func (fileCreator) setDirXattrs(dirHandle, map[string]string) error { return errors.ErrUnsupported }

func isWhiteout(fs.FileInfo) bool { return false }

func (*tree) makeOpaque(*dirNode) error { return errors.ErrUnsupported }

// ExtractLayer returns errors.ErrUnsupported, because layers require overlayfs.
func ExtractLayer(context.Context, io.Reader, string, LayerOptions) (LayerInfo, error) {
	return LayerInfo{}, errors.ErrUnsupported
}

// BuildParentsLayer returns errors.ErrUnsupported, because layers require overlayfs.
func BuildParentsLayer([]string) ([]byte, error) { return nil, errors.ErrUnsupported }
