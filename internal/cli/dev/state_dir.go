package dev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/gofrs/flock"

	"berth/internal/api/control"
	"berth/internal/cfg"
	"berth/internal/platform/fsutil"
	"berth/internal/state/layout"
)

// stateDirMode lets a pod that runs as another user traverse the state directory to its own files.
const stateDirMode = 0o711

// prepareStateDir creates dir, or a temporary directory if dir is empty, and returns its path. It rejects the state
// directory of another agent, because berth dev would remove all of that agent's pods.
func prepareStateDir(ctx context.Context, dir string) (string, error) {
	if dir == "" {
		tempDir, err := os.MkdirTemp("", "berth-dev-")
		if err != nil {
			return "", err
		}
		return tempDir, os.Chmod(tempDir, stateDirMode)
	}
	if err := os.MkdirAll(dir, stateDirMode); err != nil {
		return "", err
	}
	// After a failed Stat the FileInfo is nil, for which SameFile returns false.
	dirInfo, _ := os.Stat(dir)
	defaultInfo, _ := os.Stat(cfg.DefaultStateDir())
	if os.SameFile(dirInfo, defaultInfo) {
		return "", fmt.Errorf("%s is the state directory of this machine's agent; choose another --state-dir", dir)
	}
	if _, err := control.NewClient(dir).GetReport(ctx); err == nil {
		return "", fmt.Errorf("another agent is using %s; choose another --state-dir", dir)
	}
	return dir, nil
}

// removeRunDir waits for the supervisor, which exits when it has no pod and no agent, and deletes the in-memory run directory.
func removeRunDir(ctx context.Context, stateDir string) error {
	paths, err := layout.New(stateDir)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, supervisorTimeout)
	defer cancel()
	lock := flock.New(paths.SupervisorLockFile())
	if _, err := lock.TryLockContext(ctx, 2*time.Millisecond); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("wait for the supervisor to exit: %w", err)
	}
	return errors.Join(lock.Close(), fsutil.RemoveAll(paths.RunDir))
}
