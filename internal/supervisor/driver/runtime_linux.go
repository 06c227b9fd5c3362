package driver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"berth/internal/platform/executable"
	"berth/internal/platform/process"
)

const (
	runtimeCallTimeout = 2 * time.Minute
	// minSignalExitCode is the lowest exit code that stands for a fatal signal.
	minSignalExitCode = 128
)

// runtimeOptions are the flags and open files for one subcommand of the OCI runtime.
type runtimeOptions struct {
	flags []string
	files []*os.File
}

func (d *containerDriver) buildRuntimeCommand(args []string) process.Command {
	return process.Command{
		Argv: append([]string{d.spec.Runtime.Path, "--root", d.host.paths.RuntimeDir()}, args...),
		Env:  []string{"PATH=" + executable.SystemPath},
		Dir:  "/",
	}
}

// callRuntime runs a subcommand of the OCI runtime for an attempt. The caller must be on a dedicated thread. A failure
// that the runtime reports is a *StartError; the death of the runtime from a signal is not.
func (d *containerDriver) callRuntime(subcommand, attemptID string, options runtimeOptions) error {
	logPath := filepath.Join(d.getBundleDir(attemptID), subcommand+".log")
	args := slices.Concat([]string{"--log", logPath, "--log-format", "json", subcommand}, options.flags, []string{attemptID})
	command := d.buildRuntimeCommand(args)
	command.Files = options.files
	ctx, cancel := context.WithTimeout(context.Background(), runtimeCallTimeout)
	defer cancel()
	status, err := d.host.reaper.RunWithParentDeathSignal(ctx, command)
	if err != nil || status.Code == 0 {
		return err
	}
	if message, found := readLastRuntimeError(logPath); found {
		return &StartError{Err: parseRuntimeError(message)}
	}
	runtimeName := filepath.Base(d.spec.Runtime.Path)
	err = fmt.Errorf("%s %s exited with exit code %d; see the container's log", runtimeName, subcommand, status.Code)
	if status.Code < minSignalExitCode {
		return &StartError{Err: err}
	}
	return err
}

// parseRuntimeError recovers ENOSPC, which a runtime reports only as text. The disk may have space again when it is examined.
func parseRuntimeError(message string) error {
	index := len(message) - len(syscall.ENOSPC.Error())
	if index >= 0 && strings.EqualFold(message[index:], syscall.ENOSPC.Error()) {
		return fmt.Errorf("%s%w", message[:index], syscall.ENOSPC)
	}
	return errors.New(message)
}

// readLastRuntimeError returns the last entry with level "error" in the runtime's JSON log.
func readLastRuntimeError(logPath string) (message string, found bool) {
	content, _ := os.ReadFile(logPath) // a missing log has no entry
	for _, line := range slices.Backward(bytes.Split(content, []byte("\n"))) {
		var entry struct {
			Level   string `json:"level"`
			Message string `json:"msg"`
		}
		if json.Unmarshal(line, &entry) == nil && entry.Level == "error" {
			return entry.Message, true
		}
	}
	return "", false
}
