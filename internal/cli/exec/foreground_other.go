//go:build !linux

package exec

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"

	"berth/internal/platform/process"
)

// runInForeground runs child on this console. The console sends interrupts to child directly, so this process ignores them.
func runInForeground(child *exec.Cmd, command process.Command, _ bool) error {
	if command.User != nil {
		return errors.New("running a command as another user is supported only on Linux")
	}
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	return child.Run()
}
