package filecopy

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// fileID identifies a file that has several hard links.
type fileID struct{ device, inode uint64 }

func getFileID(info fs.FileInfo) (id fileID, hasLinks bool) {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{device: stat.Dev, inode: stat.Ino}, stat.Nlink > 1
}

func setFileMode(file *os.File, mode fs.FileMode) error { return file.Chmod(mode) }

func createFIFO(root *os.Root, name string, mode fs.FileMode) error {
	if err := withParent(root, name, func(parentFD int, base string) error { return unix.Mkfifoat(parentFD, base, 0o600) }); err != nil {
		return err
	}
	return root.Chmod(name, mode)
}

// setLinkTime sets the modification time of name itself, and not that of a link's target.
func setLinkTime(root *os.Root, name string, modified time.Time) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: modified.Unix(), Nsec: int64(modified.Nanosecond())}}
	return withParent(root, name, func(parentFD int, base string) error {
		return unix.UtimesNanoAt(parentFD, base, times, unix.AT_SYMLINK_NOFOLLOW)
	})
}

func withParent(root *os.Root, name string, action func(parentFD int, base string) error) error {
	parent, err := root.OpenFile(filepath.Dir(name), unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer parent.Close()
	return action(int(parent.Fd()), filepath.Base(name))
}
