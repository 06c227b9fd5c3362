package process

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/windows"
)

// ownerExitTimeout limits the wait for a terminating HandleOwner, which loses its handles shortly before it has exited.
const ownerExitTimeout = time.Second

// HandleOwner is a permanently suspended process that owns handles. Windows discards a job, the data in a pipe and an exit
// code when the last handle closes; a HandleOwner preserves them after their creator has exited. Killing the job kills the
// HandleOwner, and killing the HandleOwner kills the job.
type HandleOwner ID

// RemoteHandle is a handle that is valid in a HandleOwner.
type RemoteHandle windows.Handle

// NewHandleOwner creates a HandleOwner in job. label becomes its argument, which identifies it in process listings.
func NewHandleOwner(job Job, label string) (HandleOwner, error) {
	// Any small program works. Every Windows edition has this one, and scripts are unlikely to kill it by name.
	program, err := getSystemProgramPath("hostname.exe")
	if err != nil {
		return HandleOwner{}, err
	}
	id, err := createSuspended(Command{Argv: []string{program, label}}, windows.DETACHED_PROCESS, []Job{job})
	if err != nil {
		return HandleOwner{}, fmt.Errorf("create handle owner process: %w", err)
	}
	return HandleOwner(id), nil
}

// Kill terminates the HandleOwner.
func (h HandleOwner) Kill() { ID(h).terminateProcess() }

// RetainJob gives the HandleOwner a handle to job.
func (h HandleOwner) RetainJob(job Job) (RemoteHandle, error) {
	return h.duplicateToOwner(windows.Handle(job))
}

// RetainProcess gives the HandleOwner a handle to p, which preserves the PID and the exit code after p exits.
func (h HandleOwner) RetainProcess(p *Process) error {
	return p.id.withHandle(windows.SYNCHRONIZE, func(process windows.Handle) error {
		_, err := h.duplicateToOwner(process)
		return err
	})
}

// OpenJob returns a local handle for a result of RetainJob. It returns os.ErrProcessDone if the HandleOwner has exited.
func (h HandleOwner) OpenJob(remote RemoteHandle) (Job, error) {
	handle, err := h.duplicateFromOwner(remote)
	return Job(handle), err
}

// NewInputPipe returns the read end of a pipe whose write end the HandleOwner keeps, so a read blocks and never returns EOF.
func (h HandleOwner) NewInputPipe() (*os.File, error) {
	readEnd, writeEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer writeEnd.Close()
	if _, err := h.duplicateToOwner(windows.Handle(writeEnd.Fd())); err != nil {
		return nil, errors.Join(err, readEnd.Close())
	}
	return readEnd, nil
}

// NewOutputPipe creates a pipe that buffers size bytes. It returns the write end, and the read end in the HandleOwner.
func (h HandleOwner) NewOutputPipe(size uint32) (*os.File, RemoteHandle, error) {
	readEnd, writeEnd, err := newPipe(size)
	if err != nil {
		return nil, 0, err
	}
	defer windows.CloseHandle(readEnd)
	remote, err := h.duplicateToOwner(readEnd)
	if err != nil {
		return nil, 0, errors.Join(err, writeEnd.Close())
	}
	return writeEnd, remote, nil
}

// OpenPipe returns a local Pipe for a read end that NewOutputPipe returned.
func (h HandleOwner) OpenPipe(remote RemoteHandle) (*Pipe, error) {
	handle, err := h.duplicateFromOwner(remote)
	if err != nil {
		return nil, err
	}
	return openPipe(handle)
}

// duplicateToOwner duplicates a handle of this process into the HandleOwner.
func (h HandleOwner) duplicateToOwner(local windows.Handle) (RemoteHandle, error) {
	var remote windows.Handle
	err := h.withProcessHandle(func(owner windows.Handle) error {
		return windows.DuplicateHandle(windows.CurrentProcess(), local, owner, &remote, 0, false, windows.DUPLICATE_SAME_ACCESS)
	})
	return RemoteHandle(remote), err
}

// duplicateFromOwner duplicates a handle of the HandleOwner into this process.
func (h HandleOwner) duplicateFromOwner(remote RemoteHandle) (local windows.Handle, err error) {
	err = h.withProcessHandle(func(owner windows.Handle) error {
		return windows.DuplicateHandle(owner, windows.Handle(remote), windows.CurrentProcess(), &local, 0, false, windows.DUPLICATE_SAME_ACCESS)
	})
	return local, err
}

// withProcessHandle calls action with a handle to the HandleOwner. It returns os.ErrProcessDone if that has exited.
func (h HandleOwner) withProcessHandle(action func(owner windows.Handle) error) error {
	return ID(h).withHandle(windows.PROCESS_DUP_HANDLE|windows.SYNCHRONIZE, func(owner windows.Handle) error {
		err := action(owner)
		if err != nil && waitForExit(owner, ownerExitTimeout) {
			return os.ErrProcessDone
		}
		return err
	})
}
