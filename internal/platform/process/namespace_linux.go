package process

import (
	"syscall"

	"golang.org/x/sys/unix"

	"berth/internal/platform/osthread"
)

// StartInNamespaces starts command in a new session, with PR_SET_NO_NEW_PRIVS, and in the new namespaces that cloneFlags selects.
func (r *Reaper) StartInNamespaces(command Command, cloneFlags uintptr) (child *Process, err error) {
	err = osthread.RunOnDedicatedThread(func() (err error) {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
		child, err = r.forkChild(command, &syscall.SysProcAttr{Setsid: true, Cloneflags: cloneFlags})
		return err
	})
	return child, err
}
