package supervisor

import (
	"bytes"
	"context"
	"fmt"

	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/supervisor/probe"
)

// runLifecycleHandler runs a postStart or preStop action against an attempt.
func (t *task) runLifecycleHandler(ctx context.Context, attemptID string, action pod.Action) error {
	return probe.RunHandler(ctx, action, probe.Target{
		Address:     t.runSpec.PodAddress,
		HostAddress: t.runSpec.HostAddress,
		Exec:        func(ctx context.Context, argv []string) error { return t.execCommand(ctx, attemptID, argv) },
	})
}

// execCommand runs argv in an attempt, and returns an error unless it exits with code 0. The output of a failed command goes
// to the container's log and not into the error, because the error is published in the pod's status.
func (t *task) execCommand(ctx context.Context, attemptID string, argv []string) error {
	if len(argv) == 0 {
		return process.ErrEmptyArgv
	}
	result, err := t.driver.Exec(ctx, attemptID, argv)
	if err != nil || result.ExitCode == 0 {
		return err
	}
	if output := string(bytes.TrimSpace(result.Output)); output != "" && t.recordErrorOutput(output) {
		t.writeNotice(argv[0] + ": " + output)
	}
	return fmt.Errorf("%s exited with exit code %d", argv[0], result.ExitCode)
}

func (t *task) buildExecCommand(attemptID string, argv []string, tty bool) (process.Command, error) {
	if len(argv) == 0 {
		return process.Command{}, process.ErrEmptyArgv
	}
	return t.driver.BuildExecCommand(attemptID, argv, tty)
}

// recordErrorOutput stores output, and reports whether it differs from the previous one. This keeps a probe that always
// fails in the same way from filling the log.
func (t *task) recordErrorOutput(output string) (isNew bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	isNew = output != t.lastErrorOutput
	t.lastErrorOutput = output
	return isNew
}
