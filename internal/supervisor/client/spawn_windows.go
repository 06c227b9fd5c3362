package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/acl"
	"berth/internal/platform/executable"
	"berth/internal/state/layout"
)

// spawnSupervisor starts a supervisor that does not share the job, console, environment or executable file of this process.
func spawnSupervisor(_ context.Context, paths layout.Layout, argv []string) error {
	if _, err := os.Stat(supervisorapi.ShutdownMarkerPath(paths)); err == nil {
		return ErrShuttingDown
	}
	binaryPath, err := copyBinary(paths, argv[0])
	if err != nil {
		return fmt.Errorf("copy supervisor binary: %w", err)
	}
	argv = append([]string{binaryPath}, argv[1:]...)
	if acl.IsElevated() {
		return startService(paths, argv)
	}
	if err := startDetached(argv, windows.CREATE_BREAKAWAY_FROM_JOB); !errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		return err
	}
	return startDetached(argv, 0) // the agent's job does not allow breakaway
}

func startDetached(argv []string, creationFlags uint32) error {
	command := exec.Command(argv[0], argv[1:]...)
	command.Env = executable.GetBaseEnv()
	command.Dir = os.Getenv("SystemRoot")
	command.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | creationFlags}
	if err := command.Start(); err != nil {
		return err
	}
	return command.Process.Release()
}

// copyBinary returns the path of a copy of sourcePath for the supervisor to run. Windows locks the file of a running
// program, and the installed file must stay replaceable.
func copyBinary(paths layout.Layout, sourcePath string) (string, error) {
	copiesDir := filepath.Join(paths.SupervisorDir(), "programs")
	targetPath := filepath.Join(copiesDir, supervisorapi.ComputeBuildID(sourcePath), "berth-keeper.exe")
	if _, err := os.Stat(targetPath); err == nil {
		return targetPath, nil
	}
	_ = os.RemoveAll(copiesDir) // a copy that is still running is removed at the next upgrade or boot
	if err := os.MkdirAll(filepath.Dir(targetPath), 0o700); err != nil {
		return "", err
	}
	source, err := os.Open(sourcePath)
	if err != nil {
		return "", err
	}
	defer source.Close()
	temporary, err := os.Create(targetPath + ".new")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(temporary, source)
	if err := errors.Join(err, temporary.Close()); err != nil {
		return "", err
	}
	return targetPath, os.Rename(temporary.Name(), targetPath)
}
