//go:build linux

// Package docker runs a real Docker daemon inside the sandbox, with the default socket and config file paths.
package docker

import (
	"errors"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"berth/test/testutil"
)

// Daemon is a Docker daemon whose data persists until the test ends.
type Daemon struct {
	// DataRoot is the directory that stores its containers and volumes.
	DataRoot string

	t     testing.TB
	flags []string
	stop  func()
}

// Start starts a daemon that does not modify the host's network, and sets DOCKER_HOST for it.
func Start(t testing.TB) *Daemon {
	t.Helper()
	return startDaemon(t, "--iptables=false", "--bridge=none", "--ip-forward=false")
}

// StartWithBridge is like Start, with Docker's default bridge and iptables rules. These remain after the daemon exits, so
// the test needs its own network namespace.
func StartWithBridge(t testing.TB) *Daemon {
	t.Helper()
	return startDaemon(t)
}

func startDaemon(t testing.TB, flags ...string) *Daemon {
	t.Helper()
	testutil.RequireSandbox(t)
	d := &Daemon{DataRoot: t.TempDir(), t: t, flags: flags}
	// The daemon writes to /etc/docker and /opt regardless of its configuration.
	dirs := []string{d.DataRoot, "/etc/docker", "/opt"}
	testutil.RunShell(t, "", `for dir; do mkdir -p "$dir"; mount -t tmpfs docker "$dir"; done
		printf '{"data-root": "%s"}' "$1" >/etc/docker/daemon.json`, dirs...)
	t.Cleanup(func() { testutil.RunShell(t, "", `umount --lazy "$@"`, dirs...) })
	t.Setenv("DOCKER_HOST", "unix:///run/docker.sock")
	d.Resume()
	return d
}

// Resume starts the daemon after Stop, and waits until its API responds.
func (d *Daemon) Resume() {
	d.t.Helper()
	var log strings.Builder
	daemon := exec.Command("dockerd", append([]string{"--storage-driver=vfs", "--log-level=error"}, d.flags...)...)
	daemon.Stderr = &log
	daemon.WaitDelay = time.Second
	testutil.RequireNoError(d.t, daemon.Start())
	d.stop = sync.OnceFunc(func() {
		err := errors.Join(daemon.Process.Signal(syscall.SIGTERM), daemon.Wait())
		if err != nil && !errors.Is(err, exec.ErrWaitDelay) || d.t.Failed() {
			d.t.Errorf("dockerd exited (error: %v):\n%s", err, &log)
		}
	})
	d.t.Cleanup(d.stop)
	testutil.WaitUntil(d.t, time.Minute, func() error { return exec.Command("docker", "version").Run() })
}

// Stop shuts down the daemon and its containers.
func (d *Daemon) Stop() { d.stop() }
