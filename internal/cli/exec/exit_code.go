package exec

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"syscall"

	"berth/internal/cli/cmdutil"
	"berth/internal/platform/process"
)

// The exit codes of shells and of Docker for a command that cannot be started.
const (
	exitCannotExecute   = 126
	exitCommandNotFound = 127
)

// translateCommandError gives err, the result of running a user's command, its exit code.
func translateCommandError(err error) error {
	if exitErr, ok := errors.AsType[*exec.ExitError](err); ok {
		return cmdutil.NewExitError(getShellExitCode(exitErr), nil)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, process.ErrCommandNotFound):
		return cmdutil.NewExitError(exitCommandNotFound, err)
	case errors.Is(err, process.ErrCannotExecute):
		return cmdutil.NewExitError(exitCannotExecute, err)
	}
	return cmdutil.NewInternalError(err)
}

// classifyStartError describes the failure to start program, a file that the agent has found on the host.
func classifyStartError(program string, err error) error {
	errno, isSystemError := errors.AsType[syscall.Errno](err)
	switch {
	case !isSystemError:
		return fmt.Errorf("run %s: %w", program, err)
	case errors.Is(errno, fs.ErrNotExist):
		return fmt.Errorf("%w: %q or its interpreter", process.ErrCommandNotFound, program)
	}
	return fmt.Errorf("%w %q: %s", process.ErrCannotExecute, program, errno.Error())
}

// getShellExitCode returns the child's exit code, or 128 plus the number of the signal that terminated it.
func getShellExitCode(exitErr *exec.ExitError) int {
	if status, ok := exitErr.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return exitErr.ExitCode()
}
