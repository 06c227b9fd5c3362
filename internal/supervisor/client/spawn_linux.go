package client

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/executable"
	"berth/internal/state/layout"
)

// spawnSupervisor starts a supervisor that does not share the cgroup, session, environment or OOM score of this process.
func spawnSupervisor(ctx context.Context, paths layout.Layout, argv []string) error {
	if supervisorapi.UsesSystemd() {
		return startTransientUnit(ctx, paths, argv)
	}
	logFile, err := os.OpenFile(filepath.Join(paths.SupervisorDir(), "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer logFile.Close()
	stdoutReader, stdoutWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdoutReader.Close()
	command := exec.Command(argv[0], argv[1:]...)
	command.Env = []string{"PATH=" + executable.SystemPath}
	command.Dir = "/"
	command.Stdout = stdoutWriter
	command.Stderr = logFile
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = command.Start()
	_ = stdoutWriter.Close()
	if err != nil {
		return err
	}
	go command.Wait() //nolint:errcheck // only reaps the process; its log has the reason for an exit
	// The supervisor closes its stdout once it has the lock, or when it exits. Without this wait, a slow machine would spawn
	// a second one, which could get the lock after the first has exited and then have no agent.
	_ = stdoutReader.SetReadDeadline(time.Now().Add(startTimeout))
	_, _ = stdoutReader.Read(make([]byte, 1))
	return nil
}
