package supervisorapi

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/state/layout"
)

// AttemptHandles is the stored record of an attempt's kernel objects. The handles are valid in the Owner process, so any
// supervisor can duplicate them.
type AttemptHandles struct {
	Owner  process.HandleOwner  `json:"holder"`
	Job    process.RemoteHandle `json:"job,omitempty"`
	Stdout process.RemoteHandle `json:"stdout,omitempty"`
	Stderr process.RemoteHandle `json:"stderr,omitempty"`
}

// AttemptHandlesPath returns the path of an attempt's AttemptHandles.
func AttemptHandlesPath(paths layout.Layout, attemptID string) string {
	return filepath.Join(paths.RuntimeDir(), attemptID)
}

// ReadAttemptHandles reads the file at AttemptHandlesPath.
func ReadAttemptHandles(paths layout.Layout, attemptID string) (AttemptHandles, error) {
	return fsutil.ReadJSON[AttemptHandles](AttemptHandlesPath(paths, attemptID))
}

// WithAttemptJob calls useJob with the job object of an attempt. It returns os.ErrProcessDone if there is none.
func WithAttemptJob(paths layout.Layout, attemptID string, useJob func(process.Job) error) error {
	handles, err := ReadAttemptHandles(paths, attemptID)
	if errors.Is(err, fs.ErrNotExist) {
		return os.ErrProcessDone
	} else if err != nil {
		return err
	}
	if handles.Job == 0 {
		// The supervisor died while it created the attempt. Only the owner can have a handle, so killing it closes the job.
		handles.Owner.Kill()
		return os.ErrProcessDone
	}
	job, err := handles.Owner.OpenJob(handles.Job)
	if err != nil {
		return err
	}
	defer job.Close()
	return useJob(job)
}
