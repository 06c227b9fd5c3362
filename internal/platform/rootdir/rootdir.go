// Package rootdir accesses files below a root directory whose content an untrusted process may change at any time, such as the
// root of a container. No symbolic link leads out of the directory, and no device or FIFO is opened.
package rootdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// ErrNotRegular means that a file is not, or is no longer, a regular file.
var ErrNotRegular = errors.New("not a regular file")

// Dir is an open root directory. Its methods take absolute paths, in which "/" is the directory.
type Dir struct{ root *os.Root }

// Open opens the directory at the trusted path hostPath.
func Open(hostPath string) (Dir, error) {
	root, err := os.OpenRoot(hostPath)
	return Dir{root}, err
}

// Close closes the directory.
func (d Dir) Close() error { return d.root.Close() }

// Resolve returns path without symbolic links. It interprets them as a process with this root would, and keeps missing elements.
// If the result is outdated by the time of its use, the other methods still stay inside the directory.
func (d Dir) Resolve(path string) (string, error) {
	return securejoin.SecureJoinVFS(string(filepath.Separator), path, d)
}

// Lstat is os.Lstat.
func (d Dir) Lstat(path string) (fs.FileInfo, error) { return d.root.Lstat(makeRelative(path)) }

// Readlink is os.Readlink.
func (d Dir) Readlink(path string) (string, error) { return d.root.Readlink(makeRelative(path)) }

// OpenDir opens the directory at path, a result of Resolve.
func (d Dir) OpenDir(path string) (*os.Root, error) { return OpenSubdir(d.root, makeRelative(path)) }

// OpenSubdir opens the directory name in root. Unlike root.OpenRoot, it never opens a file of another type.
func OpenSubdir(root *os.Root, name string) (*os.Root, error) {
	return root.OpenRoot(name + string(filepath.Separator) + ".")
}

func makeRelative(path string) string { return filepath.Join(".", filepath.Clean(path)) }
