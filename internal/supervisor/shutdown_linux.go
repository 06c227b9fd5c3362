package supervisor

import (
	"bytes"
	"context"
	"os"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/executable"
	"berth/internal/platform/osthread"
	"berth/internal/platform/process"
	"berth/internal/supervisor/stdio"
)

const systemctlTimeout = 10 * time.Second

// detectSystemShutdown reports whether a system shutdown caused the termination signal. It runs systemctl, which works
// after the D-Bus daemon has stopped.
func (s *server) detectSystemShutdown(signalCtx context.Context) bool {
	if !supervisorapi.UsesSystemd() {
		return false
	}
	output, err := stdio.NewCapture()
	if err != nil {
		return false
	}
	base := process.Command{Env: []string{"PATH=" + executable.SystemPath}, Dir: "/", Files: []*os.File{nil, output.File}}
	command, err := base.WithArgv([]string{"systemctl", "is-system-running"})
	warnOnError(s.logger, "failed to find systemctl", err)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(signalCtx), systemctlTimeout)
	defer cancel()
	warnOnError(s.logger, "failed to run systemctl", osthread.RunOnDedicatedThread(func() error {
		_, err := s.reaper.RunWithParentDeathSignal(ctx, command)
		return err
	}))
	return string(bytes.TrimSpace(output.ReadOutput())) == "stopping"
}
