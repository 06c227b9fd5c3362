// Package osthread runs a function on an OS thread that exits afterwards, so that the function can change the thread's
// namespaces, cgroups or working directory without affecting the rest of the process.
package osthread

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// RunOnDedicatedThread calls action on a locked thread that exits when action returns, and returns its error.
func RunOnDedicatedThread(action func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			result <- action() // the runtime terminates a thread whose goroutine exits while locked to it
			return
		}
		// The main thread never exits, and /proc/self shows its namespaces. While it is locked, the nested call gets another one.
		defer runtime.UnlockOSThread()
		result <- RunOnDedicatedThread(action)
	}()
	return <-result
}

// RunInMountNamespace calls action in a new mount namespace. Mounts propagate from the host into it, but not back. The mounts
// of action exist until it has returned and the processes that it started have exited.
func RunInMountNamespace(action func() error) error {
	return RunOnDedicatedThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("create mount namespace: %w", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return fmt.Errorf("set mount propagation to rslave: %w", err)
		}
		return action()
	})
}
