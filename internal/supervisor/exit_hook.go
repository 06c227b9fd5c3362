package supervisor

import (
	"slices"
	"strconv"

	"berth/internal/platform/process"
)

// startExitHook runs the task's exit hook, if it has one, in the background.
func (t *task) startExitHook(status process.ExitStatus) {
	if t.spec.ExitHook == nil {
		return
	}
	t.goroutines.Go(func() {
		if err := t.runExitHook(status); err != nil {
			// Users configure the hook with the key finish_command.
			t.logger.Warn("the finish command failed", "error", err)
			t.writeNotice("the finish command failed: " + err.Error())
		}
	})
}

func (t *task) runExitHook(status process.ExitStatus) error {
	exitCode := status.Code
	if status.Signal != 0 || status.Lost {
		exitCode = -1
	}
	command := t.spec.ExitHook.Command
	command.Argv = slices.Concat(command.Argv, []string{strconv.Itoa(exitCode), strconv.Itoa(status.Signal)})
	helper, err := t.host.StartHelper(command, nil)
	if err != nil {
		return err
	}
	return helper.WaitOrKill(t.spec.ExitHook.Timeout)
}
