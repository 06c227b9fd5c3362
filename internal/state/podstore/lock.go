package podstore

import (
	"fmt"
	"io"
	"path/filepath"

	"github.com/gofrs/flock"

	"berth/internal/state/layout"
)

// LockStateDirectory takes an exclusive lock on the state directory until the result is closed or the process exits.
func LockStateDirectory(paths layout.Layout) (io.Closer, error) {
	lock := flock.New(filepath.Join(paths.StateDir, "lock"))
	acquired, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", paths.StateDir, err)
	}
	if !acquired {
		return nil, fmt.Errorf(
			"another agent is already running on the state directory %s; stop it, or choose another with --state-dir", paths.StateDir)
	}
	return lock, nil
}
