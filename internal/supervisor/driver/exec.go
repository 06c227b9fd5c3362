package driver

import (
	"os"

	"berth/internal/platform/process"
	"berth/internal/supervisor/stdio"
)

// ExecResult is the result of a command that Exec ran to completion.
type ExecResult struct {
	ExitCode int
	// Output is the beginning of stdout and stderr. It is set only if ExitCode is not 0.
	Output []byte
}

// runWithCapture calls runCommand with command, whose stdout and stderr it redirects to the result.
func runWithCapture(command process.Command, runCommand func(process.Command) (process.ExitStatus, error)) (ExecResult, error) {
	capture, err := stdio.NewCapture()
	if err != nil {
		return ExecResult{}, err
	}
	defer capture.Close()
	command.Files = []*os.File{nil, capture.File, capture.File}
	status, err := runCommand(command)
	if err != nil || status.Code == 0 {
		return ExecResult{}, err
	}
	return ExecResult{ExitCode: status.Code, Output: capture.ReadOutput()}, nil
}
