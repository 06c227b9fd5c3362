//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// startDaemon runs argv with its log in dir, and waits until socketPath exists and sendRequest succeeds.
func startDaemon(dir, socketPath string, sendRequest func() error, argv ...string) (*exec.Cmd, error) {
	log, err := os.Create(dir + "/daemon.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	daemon := exec.Command(argv[0], argv[1:]...)
	daemon.Stderr = log
	if err := daemon.Start(); err != nil {
		return nil, err
	}
	if err := pollUntil(context.Background(), argv[0], func() bool {
		_, err := os.Stat(socketPath)
		return err == nil && sendRequest() == nil
	}); err != nil {
		daemonLog, _ := os.ReadFile(log.Name()) // optional context for the error
		return nil, errors.Join(fmt.Errorf("%w: %s", err, daemonLog), stopDaemon(daemon))
	}
	return daemon, nil
}

func stopDaemon(daemon *exec.Cmd) error {
	return errors.Join(daemon.Process.Signal(syscall.SIGTERM), daemon.Wait())
}
