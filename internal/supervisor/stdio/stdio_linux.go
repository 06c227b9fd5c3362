package stdio

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"berth/internal/state/podlog"
)

// These suffixes are part of the FIFO paths and of the keys in the upgrade state, so they must not change.
const (
	stdinSuffix    = ".stdin"
	stdoutSuffix   = ".stdout"
	stderrSuffix   = ".stderr"
	terminalSuffix = ".terminal"
)

// WithFiles calls startProcess with the stdin, stdout and stderr of a new process, and closes them afterwards.
func (s *Streams) WithFiles(startProcess func(files []*os.File) error) error {
	if err := s.attachFIFOs(); err != nil {
		return err
	}
	files := make([]*os.File, 3)
	for fd, suffix := range []string{stdinSuffix, stdoutSuffix, stderrSuffix} {
		if suffix == stdinSuffix && !s.config.Stdin {
			continue
		}
		file, err := openFIFO(s.config.PathPrefix+suffix, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		files[fd] = file
	}
	return startProcess(files)
}

// Reattach resumes copying the output of a process that an earlier supervisor or another task started. duplicateFD
// returns a duplicate of one of the descriptors of that process; it is called only for a terminal or a deleted FIFO.
func (s *Streams) Reattach(duplicateFD func(fd int) (*os.File, error)) error {
	if !s.config.TTY {
		return errors.Join(s.reattachFIFO(stdoutSuffix, podlog.Stdout, unix.Stdout, duplicateFD),
			s.reattachFIFO(stderrSuffix, podlog.Stderr, unix.Stderr, duplicateFD))
	}
	if err := s.attachFIFOs(); err != nil {
		return err
	}
	if master := s.pool.claimInheritedFile(s.config.PathPrefix + terminalSuffix); master != nil {
		s.AttachTerminal(master)
		return nil
	}
	master, err := recoverTerminal(duplicateFD)
	if err != nil {
		return fmt.Errorf("recover terminal: %w", err)
	}
	s.AttachTerminal(master)
	return nil
}

// AttachTerminal copies the master side of a terminal to the log, as stdout. It takes ownership of master.
func (s *Streams) AttachTerminal(master *os.File) {
	s.startCopier(s.config.PathPrefix+terminalSuffix, master, podlog.Stdout)
}

// attachFIFOs starts copying the stdout and stderr FIFOs. It is idempotent.
func (s *Streams) attachFIFOs() error {
	if err := s.attachFIFO(s.config.PathPrefix+stdoutSuffix, podlog.Stdout); err != nil {
		return err
	}
	return s.attachFIFO(s.config.PathPrefix+stderrSuffix, podlog.Stderr)
}

func (s *Streams) attachFIFO(path string, stream podlog.Stream) error {
	if s.isCopyingFIFO(path) {
		return nil
	}
	if inherited := s.pool.claimInheritedFile(path); inherited != nil {
		s.startCopier(path, inherited, stream)
		return nil
	}
	fifo, err := openFIFO(path, unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	s.startCopier(path, fifo, stream)
	return nil
}

// reattachFIFO is attachFIFO for a running process. If the FIFO has been deleted, it gets it from the process's descriptor fd,
// because the process would otherwise block once the FIFO is full.
func (s *Streams) reattachFIFO(suffix string, stream podlog.Stream, fd int, duplicateFD func(fd int) (*os.File, error)) error {
	path := s.config.PathPrefix + suffix
	if _, err := os.Lstat(path); err == nil {
		return s.attachFIFO(path, stream)
	}
	fifo := s.pool.claimInheritedFile(path)
	if fifo == nil {
		var err error
		fifo, err = reopenFIFO(fd, duplicateFD)
		if errors.Is(err, os.ErrProcessDone) {
			return s.attachFIFO(path, stream)
		} else if err != nil {
			return errors.Join(fmt.Errorf("recover deleted FIFO %s: %w", path, err), s.attachFIFO(path, stream))
		}
	}
	s.startCopier(path, fifo, stream)
	return nil
}

// reopenFIFO opens the FIFO at a process's descriptor fd again. A duplicate would share O_NONBLOCK with the process.
func reopenFIFO(fd int, duplicateFD func(fd int) (*os.File, error)) (*os.File, error) {
	duplicate, err := duplicateFD(fd)
	if err != nil {
		return nil, err
	}
	defer duplicate.Close()
	// The process may have redirected the descriptor, for example to a pipe to another of the pod's processes.
	info, err := duplicate.Stat()
	if err != nil || info.Mode().Type() != os.ModeNamedPipe || info.Sys().(*syscall.Stat_t).Nlink > 0 {
		return nil, fmt.Errorf("descriptor %d of the process is not a deleted FIFO", fd)
	}
	var reopened *os.File
	conn, err := duplicate.SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := conn.Control(func(rawFD uintptr) {
		reopened, err = os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", rawFD), os.O_RDWR|unix.O_NONBLOCK, 0)
	})
	return reopened, errors.Join(controlErr, err)
}

// isCopyingFIFO reports whether the FIFO that is now at path is being copied.
func (s *Streams) isCopyingFIFO(path string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	copier := s.copiers[path]
	if copier == nil {
		return false
	}
	opened, openedErr := copier.pipe.Stat()
	current, currentErr := os.Lstat(path)
	return openedErr == nil && currentErr == nil && os.SameFile(opened, current)
}

// openFIFO creates the FIFO at path if necessary, and opens it for both reading and writing.
func openFIFO(path string, extraFlags int) (*os.File, error) {
	if err := unix.Mkfifo(path, 0o600); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, fmt.Errorf("create FIFO %s: %w", path, err)
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|extraFlags, 0)
	if err != nil {
		return nil, fmt.Errorf("open FIFO %s: %w", path, err)
	}
	// Any user in the container may reopen /dev/stdout. On the host, the mode of the directory restricts access.
	_ = unix.Fchmod(fd, 0o666)
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, pipeSize) // the default size works too
	return os.NewFile(uintptr(fd), path), nil
}
