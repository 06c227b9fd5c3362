package rootdir

import (
	"errors"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// ErrKernelFile means that a file belongs to /proc or /sys.
var ErrKernelFile = errors.New("a file of /proc or /sys cannot be copied")

// OpenRegular opens the regular file name in root with flag. It checks the type before it opens the file, because opening a
// device has side effects, and the caller is not subject to the container's device cgroup.
func OpenRegular(root *os.Root, name string, flag int) (*os.File, error) {
	handle, err := root.OpenFile(name, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	info, err := handle.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, &fs.PathError{Op: "open", Path: name, Err: ErrNotRegular}
	case IsKernelFilesystem(handle):
		return nil, &fs.PathError{Op: "open", Path: name, Err: ErrKernelFile}
	}
	fd, err := unix.Open(GetDescriptorPath(handle), flag|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// GetDescriptorPath returns a path that refers to file for as long as it is open in this process.
func GetDescriptorPath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

// IsKernelFilesystem reports whether file is on procfs or sysfs, whose files have no meaningful size.
func IsKernelFilesystem(file *os.File) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &stat) == nil && (stat.Type == unix.PROC_SUPER_MAGIC || stat.Type == unix.SYSFS_MAGIC)
}

// OpenHandle returns an O_PATH descriptor of path, a result of Resolve.
func (d Dir) OpenHandle(path string) (*os.File, error) {
	return d.root.OpenFile(makeRelative(path), unix.O_PATH, 0)
}

// CreateMountPoint returns an O_PATH descriptor of path. If path is missing, it creates its parents and a directory or a file.
func (d Dir) CreateMountPoint(path string, isDir bool) (*os.File, error) {
	resolved, err := d.Resolve(path)
	if err != nil {
		return nil, err
	}
	if handle, err := d.OpenHandle(resolved); !errors.Is(err, fs.ErrNotExist) {
		return handle, err
	}
	name := makeRelative(resolved)
	if err := d.root.MkdirAll(makeRelative(resolved+"/.."), 0o755); err != nil {
		return nil, err
	}
	if !isDir {
		return d.root.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o644)
	}
	if err := d.root.Mkdir(name, 0o755); err != nil {
		return nil, err
	}
	return d.OpenHandle(resolved)
}
