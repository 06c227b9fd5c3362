package home

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"

	"berth/internal/platform/account"
	"berth/internal/platform/executable"
)

const readFlags = os.O_RDONLY

func baseProcessEnv() []string { return executable.GetBaseEnv() }

// isOwnedBy always returns true, because on Windows every pod runs as the agent's user.
func isOwnedBy(fs.FileInfo, *account.Account) bool { return true }

func setOwnerAndMode(*os.File, *account.Account, fs.FileMode) error { return nil }

// replaceSymlink skips the symlink if the user lacks the privilege to create it. Processes do not depend on it.
func (h homeRoot) replaceSymlink(relativePath, target string) error {
	if err := h.removeFile(relativePath); err != nil {
		return err
	}
	// Root.Symlink cannot determine that a target outside the root is a directory.
	err := os.Symlink(target, filepath.Join(h.Name(), relativePath))
	if errors.Is(err, windows.ERROR_PRIVILEGE_NOT_HELD) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// launchableRoot returns LAUNCHABLE_ROOT, which is the install directory itself, because the symlink may not exist.
func (homeRoot) launchableRoot(_ string, install Install) string { return install.Dir }
