package process

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// OpenPIDFD returns a pidfd of the process, or os.ErrProcessDone if it has been reaped.
func (id ID) OpenPIDFD() (*os.File, error) {
	fd, err := unix.PidfdOpen(id.PID, 0)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, os.ErrProcessDone
	}
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(fd, true) // cannot fail for a valid descriptor
	file := os.NewFile(uintptr(fd), "pidfd")
	// If the start time matches after the open, the pidfd refers to the right process.
	if current, err := Identify(id.PID); err != nil || current != id {
		return nil, errors.Join(os.ErrProcessDone, file.Close())
	}
	return file, nil
}

// HasExited reports whether the process has exited, even if it has not been reaped.
func (id ID) HasExited() bool {
	file, err := id.OpenPIDFD()
	if err != nil {
		return errors.Is(err, os.ErrProcessDone)
	}
	defer file.Close()
	return isPIDFDReadable(file.Fd())
}

// WaitForExit blocks until the process, which need not be a child, has exited or ctx is done.
func (id ID) WaitForExit(ctx context.Context) error {
	file, err := id.OpenPIDFD()
	if errors.Is(err, os.ErrProcessDone) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	conn, err := file.SyscallConn()
	if err == nil {
		err = conn.Read(isPIDFDReadable)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

func isPIDFDReadable(fd uintptr) bool {
	for {
		readyCount, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return readyCount > 0
		}
	}
}
