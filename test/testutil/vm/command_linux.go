package vm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"berth/internal/pod"
)

// Command returns a berth command line for this VM, such as Command("logs", "web").
func (v *VM) Command(subcommand string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	v.T.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, v.CLIBinary, append([]string{subcommand, "--state-dir=" + v.StateDir}, args...)...)
	cmd.Env = append(os.Environ(), v.Environ()...)
	return cmd
}

// TryBerth runs berth, and returns its combined output and exit code.
func (v *VM) TryBerth(subcommand string, args ...string) (output string, code int) {
	v.T.Helper()
	cmd := v.Command(subcommand, args...)
	text, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		v.RequireNoError(err)
	}
	return string(bytes.TrimSpace(text)), cmd.ProcessState.ExitCode()
}

// RunBerth runs berth, and returns its combined output. It stops the test if the exit code is not 0.
func (v *VM) RunBerth(subcommand string, args ...string) string {
	v.T.Helper()
	output, code := v.TryBerth(subcommand, args...)
	if code != 0 {
		v.T.Fatalf("berth %s %q: exit code %d: %s", subcommand, args, code, output)
	}
	return output
}

// ExecShell runs script in the pod's first container with `berth exec`, and returns its output.
func (v *VM) ExecShell(name pod.Name, script string) string {
	v.T.Helper()
	return v.RunBerth("exec", string(name), "--", "sh", "-c", script)
}

// WaitForLog waits until the output of `berth logs` with args contains text, and returns that output.
func (v *VM) WaitForLog(text string, args ...string) (output string) {
	v.T.Helper()
	v.WaitUntil(func() error {
		output, _ = v.TryBerth("logs", args...)
		if !strings.Contains(output, text) {
			return fmt.Errorf("substring %q not found in the log:\n%s", text, output)
		}
		return nil
	})
	return output
}
