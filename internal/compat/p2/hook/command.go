package hook

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"time"

	"berth/internal/platform/process"
)

// outputDrainTimeout limits the wait for EOF on a hook's output, which a background child may keep open.
const outputDrainTimeout = 250 * time.Millisecond

// runCommand runs argv in a process group that is killed when ctx is done or this process exits. If the command exits by
// itself, its background children keep running.
func runCommand(ctx context.Context, argv, env []string, out io.Writer) error {
	g, err := newProcessGroup()
	if err != nil {
		return err
	}
	defer g.releaseGroup()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = env
	cmd.Stdout = out
	cmd.Stderr = out
	cmd.Cancel = func() error { return g.killAll(cmd.Process) }
	cmd.WaitDelay = outputDrainTimeout
	if err := process.WithoutOOMProtection(func() error { return g.startCommand(cmd) }); err != nil {
		return err
	}
	if err := cmd.Wait(); !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil
}
