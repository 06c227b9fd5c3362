package install

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"berth/internal/platform/process"
	"berth/internal/platform/syncutil"
)

const (
	// terminateTimeout limits the wait for a process to exit after each signal. It exceeds the agent's own stop timeout.
	terminateTimeout = 7 * time.Second
	exitPollInterval = 10 * time.Millisecond
)

// listProcesses yields the ID and the command line of each process whose executable matches. It omits the processes of other
// users and of containers.
func listProcesses(matchExecutable func(path string) bool) iter.Seq2[int, []string] {
	return func(yield func(int, []string) bool) {
		pids, _ := process.ListPIDs() // Without /proc, no process can be found.
		for _, pid := range pids {
			argv := readProcessArgv(pid)
			if len(argv) > 0 && matchExecutable(argv[0]) && isPeerProcess(pid) && !yield(pid, argv) {
				return
			}
		}
	}
}

// readProcessArgv returns nil if the process has exited, even if it is still a zombie.
func readProcessArgv(pid int) []string {
	cmdline, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil || len(cmdline) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(cmdline), "\x00"), "\x00")
}

// isPeerProcess reports whether the process has this process's user and root directory.
func isPeerProcess(pid int) bool {
	dir := fmt.Sprintf("/proc/%d", pid)
	info, err := os.Stat(dir)
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() && isSameDir(dir+"/root", "/")
}

// resolveProcessPath returns the path through which this process accesses a path on the command line of process pid.
func resolveProcessPath(pid int, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return fmt.Sprintf("/proc/%d/cwd/%s", pid, path)
}

// terminateProcess sends SIGTERM and then SIGKILL, and waits for the process to exit.
func terminateProcess(ctx context.Context, pid int) error {
	target, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer func() { _ = target.Release() }() // It only closes a descriptor.
	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		if err := target.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
		for deadline := time.Now().Add(terminateTimeout); time.Now().Before(deadline) && ctx.Err() == nil; {
			if readProcessArgv(pid) == nil {
				return nil
			}
			syncutil.Sleep(ctx, exitPollInterval)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return fmt.Errorf("it did not exit within %v of SIGKILL", terminateTimeout)
}
