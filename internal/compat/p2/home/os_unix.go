//go:build unix

package home

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"berth/internal/platform/account"
	"berth/internal/platform/executable"
)

// readFlags includes O_NONBLOCK, so that opening a FIFO does not block.
const readFlags = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY

func baseProcessEnv() []string {
	return []string{"PATH=" + executable.SystemPath}
}

func getOwnerIDs(owner *account.Account) (uid, gid int) {
	if owner == nil {
		return os.Geteuid(), os.Getegid()
	}
	return int(owner.UID), int(owner.GID)
}

func isOwnedBy(info fs.FileInfo, owner *account.Account) bool {
	uid, _ := getOwnerIDs(owner)
	return int(info.Sys().(*syscall.Stat_t).Uid) == uid
}

func setOwnerAndMode(file *os.File, owner *account.Account, mode fs.FileMode) error {
	if err := file.Chown(getOwnerIDs(owner)); err != nil {
		return err
	}
	return file.Chmod(mode)
}

func (h homeRoot) replaceSymlink(relativePath, target string) error {
	return h.replaceEntry(relativePath, func(tempPath string) error { return h.Symlink(target, tempPath) })
}

// launchableRoot returns LAUNCHABLE_ROOT, which is the install's symlink in the home.
func (h homeRoot) launchableRoot(link string, _ Install) string { return filepath.Join(h.Name(), link) }
