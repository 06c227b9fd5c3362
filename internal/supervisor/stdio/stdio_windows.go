package stdio

import (
	"errors"
	"fmt"
	"os"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/state/podlog"
)

// WithFiles creates the stdin, stdout and stderr pipes of a new process, gives their other ends to handles.Owner, and
// records those in handles. It then calls startProcess with the files, and closes them afterwards.
func (s *Streams) WithFiles(handles *supervisorapi.AttemptHandles, startProcess func(files []*os.File) error) error {
	files := make([]*os.File, 3)
	defer func() {
		for _, file := range files {
			_ = file.Close() // safe for a nil file
		}
	}()
	var stdinErr, stdoutErr, stderrErr error
	if s.config.Stdin {
		files[0], stdinErr = handles.Owner.NewInputPipe()
	}
	files[1], handles.Stdout, stdoutErr = handles.Owner.NewOutputPipe(pipeSize)
	files[2], handles.Stderr, stderrErr = handles.Owner.NewOutputPipe(pipeSize)
	if err := errors.Join(stdinErr, stdoutErr, stderrErr); err != nil {
		return fmt.Errorf("create pipe: %w", err)
	}
	if err := s.AttachPipes(*handles); err != nil {
		return err
	}
	return startProcess(files)
}

// AttachPipes starts copying the stdout and stderr pipes in handles.
func (s *Streams) AttachPipes(handles supervisorapi.AttemptHandles) error {
	for stream, handle := range map[podlog.Stream]process.RemoteHandle{podlog.Stdout: handles.Stdout, podlog.Stderr: handles.Stderr} {
		pipe, err := handles.Owner.OpenPipe(handle)
		if err != nil {
			return fmt.Errorf("open %s pipe: %w", stream, err)
		}
		s.startCopier(stream.String(), pipe, stream)
	}
	return nil
}
