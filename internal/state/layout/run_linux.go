package layout

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// rootRunDirParent holds the run directories of the agents that run as root.
const rootRunDirParent = "/run/berth"

// ListSocketDirs returns the directories that have the agent's control socket. For root they include the run directory, where a
// socket can be created even if the state directory is full or read-only. It creates nothing.
func ListSocketDirs(stateDir string) []string {
	resolved, err := resolvePath(stateDir)
	if err != nil || os.Geteuid() != 0 {
		return []string{stateDir}
	}
	runDir := filepath.Join(rootRunDirParent, computeID(resolved))
	if _, err := os.Stat(runDir); err != nil {
		return []string{stateDir}
	}
	return []string{stateDir, runDir}
}

func makeRunDir(l Layout) (string, error) {
	if os.Geteuid() == 0 {
		dir := filepath.Join(rootRunDirParent, l.ID)
		return dir, os.MkdirAll(dir, 0o711)
	}
	// Any user can create this path first, so verify its owner.
	dir := fmt.Sprintf("/dev/shm/berth-%d-%s", os.Geteuid(), l.ID)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return "", err
	}
	if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return "", fmt.Errorf("%s belongs to another user", dir)
	}
	return dir, nil
}
