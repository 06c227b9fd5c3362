package layout

import (
	"os"
	"path/filepath"

	"berth/internal/platform/acl"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/hostinfo"
)

// protectStateDir restricts access to dir to administrators.
func protectStateDir(dir string) error { return acl.EnsurePrivateDir(filepath.Clean(dir)) }

// makeRunDir creates a directory on disk for the current boot, because Windows has no memory filesystem. It deletes those
// of earlier boots.
func makeRunDir(l Layout) (string, error) {
	boot, err := hostinfo.ReadBootID()
	if err != nil {
		return "", err
	}
	parent := filepath.Join(l.StateDir, "run")
	_ = fsutil.RemoveAllExcept(parent, boot) // they are unused, and the next start retries
	dir := filepath.Join(parent, boot)
	return dir, os.MkdirAll(dir, 0o700)
}
