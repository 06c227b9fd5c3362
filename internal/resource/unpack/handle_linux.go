package unpack

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// dirHandle is the file descriptor of an open directory. Its methods take a single path component and do not follow a
// symbolic link with that name. The create methods fail with EEXIST if the name exists.
type dirHandle int

const openDirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC

func openRoot(dir string) (dirHandle, error) {
	fd, err := unix.Open(dir, openDirFlags, 0)
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	return dirHandle(fd), nil
}

func (h dirHandle) openChild(name string) (dirHandle, error) {
	fd, err := unix.Openat(int(h), name, openDirFlags|unix.O_NOFOLLOW, 0)
	return dirHandle(fd), os.NewSyscallError("open", err)
}

// supportsBatches is true because a file has one name, so a name that is in no batch cannot conflict with one that is.
const supportsBatches = true

func (h dirHandle) removeFile(name string) error {
	return os.NewSyscallError("unlink", unix.Unlinkat(int(h), name, 0))
}

func (h dirHandle) close() { _ = unix.Close(int(h)) }

func (h dirHandle) createDir(name string) error {
	return os.NewSyscallError("mkdir", unix.Mkdirat(int(h), name, 0o700))
}

func (h dirHandle) createHardLink(name string, root dirHandle, source string) error {
	return os.NewSyscallError("link", unix.Linkat(int(root), source, int(h), name, 0))
}

func (h dirHandle) createSymlink(name, target string, attrs fileAttrs) error {
	if err := unix.Symlinkat(target, int(h), name); err != nil {
		return os.NewSyscallError("symlink", err)
	}
	return h.setAttrsAt(name, attrs, false)
}

func (h dirHandle) createDevice(name string, entry *tar.Header, attrs fileAttrs) error {
	kind := map[byte]uint32{tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK, tar.TypeFifo: unix.S_IFIFO}[entry.Typeflag]
	if err := unix.Mknodat(int(h), name, kind, int(unix.Mkdev(uint32(entry.Devmajor), uint32(entry.Devminor)))); err != nil {
		return os.NewSyscallError("mknod", err)
	}
	return h.setAttrsAt(name, attrs, true)
}

// setAttrsAt sets attrs by name, for files that cannot be opened. hasMode is false for a symbolic link.
func (h dirHandle) setAttrsAt(name string, attrs fileAttrs, hasMode bool) error {
	if attrs.owner != nil {
		if err := unix.Fchownat(int(h), name, attrs.owner.UID, attrs.owner.GID, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return os.NewSyscallError("chown", err)
		}
	}
	err := applyXattrs(attrs.xattrs, func(key string, value []byte) error {
		return unix.Lsetxattr(fmt.Sprintf("/proc/self/fd/%d/%s", h, name), key, value, 0)
	})
	if err == nil && hasMode {
		err = os.NewSyscallError("chmod", unix.Fchmodat(int(h), name, attrs.mode, 0))
	}
	if err == nil && !attrs.mtime.IsZero() {
		err = os.NewSyscallError("utimens", unix.UtimesNanoAt(int(h), name, attrs.toTimespecs()[:], unix.AT_SYMLINK_NOFOLLOW))
	}
	return err
}

func (h dirHandle) setAttrs(attrs fileAttrs) error { return setAttrs(int(h), attrs, true) }

// setAttrs sets attrs on fd. It changes the owner first, because fchown(2) clears setuid bits and file capabilities.
func setAttrs(fd int, attrs fileAttrs, chmod bool) error {
	if attrs.owner != nil {
		if err := unix.Fchown(fd, attrs.owner.UID, attrs.owner.GID); err != nil {
			return os.NewSyscallError("chown", err)
		}
	}
	if err := setXattrs(fd, attrs.xattrs); err != nil {
		return err
	}
	if chmod {
		if err := unix.Fchmod(fd, attrs.mode); err != nil {
			return os.NewSyscallError("chmod", err)
		}
	}
	if attrs.mtime.IsZero() {
		return nil
	}
	// utimensat(2) with a null path is futimens, which x/sys/unix implements only through /proc.
	_, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(attrs.toTimespecs())), 0, 0, 0)
	if errno != 0 {
		return os.NewSyscallError("utimens", errno)
	}
	return nil
}

// toTimespecs returns atime and mtime for utimensat(2). It raises atime to mtime, and both to the Unix epoch.
func (a fileAttrs) toTimespecs() *[2]unix.Timespec {
	toTimespec := func(t time.Time) unix.Timespec {
		if t.Unix() < 0 {
			return unix.Timespec{}
		}
		ts, _ := unix.TimeToTimespec(t) // zero when out of range
		return ts
	}
	if a.atime.Before(a.mtime) {
		a.atime = a.mtime
	}
	return &[2]unix.Timespec{toTimespec(a.atime), toTimespec(a.mtime)}
}

func setXattrs(fd int, xattrs map[string]string) error {
	return applyXattrs(xattrs, func(key string, value []byte) error { return unix.Fsetxattr(fd, key, value, 0) })
}

// applyXattrs calls set for each attribute. It ignores ENOTSUP and EPERM, which mean that the filesystem or file type
// does not support the attribute, as for those of macOS.
func applyXattrs(xattrs map[string]string, set func(key string, value []byte) error) error {
	for key, value := range xattrs {
		if err := set(key, []byte(value)); err != nil && !errors.Is(err, unix.ENOTSUP) && !errors.Is(err, unix.EPERM) {
			return fmt.Errorf("set attribute %.200q: %w", key, err)
		}
	}
	return nil
}

// fileCreator creates regular files. It caches the default owner and the effect of the umask, so that most files take
// only four system calls: openat, write, utimensat and close.
type fileCreator struct {
	defaultOwner  Owner
	requestedBits uint32 // permission bits passed to openat so far
	grantedBits   uint32 // the subset of requestedBits that the umask allows
	hasDefaultACL bool   // a directory has a default ACL, which overrides the umask
}

func (c *fileCreator) createFile(parentHandle dirHandle, name string, attrs fileAttrs, writeContent func(io.Writer) error) (err error) {
	perm := attrs.mode & 0o777
	fd, err := unix.Openat(int(parentHandle), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, perm)
	if err != nil {
		return os.NewSyscallError("create", err)
	}
	defer func() { err = errors.Join(err, os.NewSyscallError("close", unix.Close(fd))) }()
	if c.requestedBits == 0 || perm&^c.requestedBits != 0 {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return os.NewSyscallError("stat", err)
		}
		c.defaultOwner = Owner{int(stat.Uid), int(stat.Gid)}
		c.requestedBits |= perm
		c.grantedBits |= stat.Mode & perm
	}
	if err := writeContent(fdWriter(fd)); err != nil {
		return err
	}
	if attrs.owner != nil && *attrs.owner == c.defaultOwner {
		attrs.owner = nil
	}
	return setAttrs(fd, attrs, attrs.mode&^c.grantedBits != 0 || c.hasDefaultACL || len(attrs.xattrs) > 0)
}

func (c *fileCreator) setDirXattrs(dir dirHandle, xattrs map[string]string) error {
	if _, ok := xattrs["system.posix_acl_default"]; ok {
		c.hasDefaultACL = true
	}
	return setXattrs(int(dir), xattrs)
}

// fdWriter writes to a file descriptor without the finalizer and poller registration of an os.File.
type fdWriter int

func (fd fdWriter) Write(p []byte) (written int, err error) {
	for written < len(p) {
		n, err := unix.Write(int(fd), p[written:])
		if err != nil {
			return written, os.NewSyscallError("write", err)
		}
		written += n
	}
	return written, nil
}
