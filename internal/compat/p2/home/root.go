package home

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"berth/internal/platform/account"
)

const (
	maxEntries  = 10_000
	maxFileSize = 128 << 10 // MAX_ARG_STRLEN, the Linux limit for one environment variable
)

// homeRoot is an open home directory. Its methods take relative paths, which cannot resolve outside the home.
type homeRoot struct {
	*os.Root
	// owner is the owner of new files. nil means the agent's user.
	owner *account.Account
}

// ensureDir creates a directory if it is missing. If takeOwnership is true, it also sets the owner of an existing one.
func (h homeRoot) ensureDir(relativePath string, takeOwnership bool) error {
	info, err := h.Lstat(relativePath)
	if err == nil && info.IsDir() {
		if !takeOwnership {
			return nil
		}
		return h.setDirOwner(relativePath, false)
	}
	if err == nil {
		if err := h.renameConflict(relativePath, info); err != nil {
			return err
		}
	}
	if err := h.Mkdir(relativePath, 0o755); err != nil {
		return err
	}
	return h.setDirOwner(relativePath, true)
}

// setDirOwner sets the owner and resets the mode to 0755. It does not modify an existing directory that h.owner owns.
func (h homeRoot) setDirOwner(relativePath string, created bool) error {
	dir, err := h.OpenFile(relativePath, readFlags, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	info, err := dir.Stat()
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return fmt.Errorf("%s was concurrently replaced with a non-directory", dir.Name())
	}
	if !created && isOwnedBy(info, h.owner) {
		return nil
	}
	return setOwnerAndMode(dir, h.owner, 0o755)
}

// renameConflict moves an entry away from a name that Berth needs. A symlink is deleted instead.
func (h homeRoot) renameConflict(relativePath string, info fs.FileInfo) error {
	if info.Mode()&fs.ModeSymlink != 0 {
		return h.Remove(relativePath)
	}
	return h.Rename(relativePath, relativePath+".displaced-"+rand.Text()[:8])
}

// replaceEntry calls create for a temporary sibling and renames it to relativePath, so the existing entry is never opened.
func (h homeRoot) replaceEntry(relativePath string, create func(tempPath string) error) error {
	tempPath := filepath.Join(filepath.Dir(relativePath), ".berth-new")
	for _, name := range []string{tempPath, relativePath} {
		if info, err := h.Lstat(name); err == nil && info.IsDir() {
			if err := h.renameConflict(name, info); err != nil {
				return err
			}
		}
	}
	if err := h.removeFile(tempPath); err != nil {
		return err
	}
	if err := create(tempPath); err != nil {
		return err
	}
	return h.Rename(tempPath, relativePath)
}

// writeFile replaces a file atomically, without fsync: every launch rewrites the files that a power failure could lose.
func (h homeRoot) writeFile(relativePath, text string) error {
	return h.replaceEntry(relativePath, func(tempPath string) error {
		file, err := h.OpenFile(tempPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = file.WriteString(text)
		return errors.Join(err, setOwnerAndMode(file, h.owner, 0o644), file.Close())
	})
}

// removeFile deletes a file or symlink. It ignores a directory or a missing entry.
func (h homeRoot) removeFile(relativePath string) error {
	if info, err := h.Lstat(relativePath); err != nil || info.IsDir() {
		return nil
	}
	return h.Remove(relativePath)
}

// listNames returns the sorted entry names of a directory, or nil if relativePath is not a directory inside the home.
func (h homeRoot) listNames(relativePath string) ([]string, error) {
	if info, err := h.Lstat(relativePath); err != nil || !info.IsDir() {
		return nil, nil
	}
	return listDir(h.Root, relativePath)
}

func listDir(root *os.Root, relativePath string) ([]string, error) {
	dir, err := root.OpenFile(relativePath, readFlags, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(maxEntries + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(names) > maxEntries {
		return nil, fmt.Errorf("%s has more than %d entries", dir.Name(), maxEntries)
	}
	slices.Sort(names)
	return names, nil
}

// readTrustedFile reads a regular file that the agent's user or trustedUser owns. For any other entry found is false,
// because a user that the pod previously ran as may have created it.
func (h homeRoot) readTrustedFile(relativePath string, trustedUser *account.Account) (data []byte, found bool, err error) {
	file, err := h.OpenFile(relativePath, readFlags, 0)
	if err != nil {
		if info, statErr := h.Stat(relativePath); statErr != nil || !info.Mode().IsRegular() {
			return nil, false, nil
		}
		return nil, false, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !isTrustedFile(info, trustedUser) {
		return nil, false, err
	}
	data, err = io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, false, fmt.Errorf("%s is larger than %d KiB", file.Name(), maxFileSize>>10)
	}
	return data, err == nil, err
}

func isTrustedFile(info fs.FileInfo, trustedUser *account.Account) bool {
	return info.Mode().IsRegular() && (isOwnedBy(info, nil) || isOwnedBy(info, trustedUser))
}
