package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"berth/internal/platform/cgroup"
	"berth/internal/platform/osthread"
)

// anyChild is the PID for which wait4(2) selects any child.
const anyChild = -1

// Reaper starts and reaps the children of this process, including orphaned descendants. After Run is called, no other code
// in the process may start or wait for a child.
type Reaper struct {
	nullDevice *os.File
	// forkMu is read-locked from a fork until the child is in watched, so that Run cannot discard the child's exit.
	forkMu  sync.RWMutex
	mu      sync.Mutex
	watched map[int]*Process
	// waitStatuses has the wait status of each watched child that has been reaped, by PID.
	waitStatuses map[int]int
}

// NewReaper makes this process a subreaper. waitStatuses is the result of Freeze before this process called exec, or nil.
func NewReaper(waitStatuses map[int]int) (*Reaper, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("set PR_SET_CHILD_SUBREAPER: %w", err)
	}
	if waitStatuses == nil {
		waitStatuses = map[int]int{}
	}
	nullDevice, err := openNullDevice()
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", os.DevNull, err)
	}
	return &Reaper{nullDevice: nullDevice, watched: map[int]*Process{}, waitStatuses: waitStatuses}, nil
}

// openNullDevice opens /dev/null through a read-only mount. Older versions of crun chown a container's standard files to
// the container's user, which would change the host's device. A process that cannot mount cannot run crun either, and gets
// the plain device.
func openNullDevice() (nullDevice *os.File, err error) {
	err = osthread.RunInMountNamespace(func() (err error) {
		if err := errors.Join(
			unix.Mount(os.DevNull, os.DevNull, "", unix.MS_BIND, ""),
			unix.Mount("", os.DevNull, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""),
		); err != nil {
			return err
		}
		nullDevice, err = os.OpenFile(os.DevNull, os.O_RDWR, 0)
		return err
	})
	if err != nil {
		return os.OpenFile(os.DevNull, os.O_RDWR, 0)
	}
	return nullDevice, nil
}

// Run reaps children until ctx is done. Adopt the processes of an earlier supervisor first, or their exits may be discarded.
func (r *Reaper) Run(ctx context.Context) {
	childExited := make(chan os.Signal, 1)
	signal.Notify(childExited, unix.SIGCHLD)
	defer signal.Stop(childExited)
	for {
		r.forkMu.Lock()
		r.reapExited(anyChild)
		r.forkMu.Unlock()
		select {
		case <-childExited:
		case <-ctx.Done():
			return
		}
	}
}

// reapExited reaps the child targetPID if it has exited, or all exited children for anyChild.
func (r *Reaper) reapExited(targetPID int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(targetPID, &status, unix.WNOHANG, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if pid <= 0 {
			return
		}
		if r.watched[pid] != nil {
			r.waitStatuses[pid] = int(status)
		}
	}
}

func (r *Reaper) collectWaitStatus(pid int) (syscall.WaitStatus, bool) {
	r.reapExited(pid)
	r.mu.Lock()
	defer r.mu.Unlock()
	status, ok := r.waitStatuses[pid]
	return syscall.WaitStatus(status), ok
}

func (r *Reaper) removeProcess(p *Process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watched[p.id.PID] == p {
		delete(r.watched, p.id.PID)
		delete(r.waitStatuses, p.id.PID)
	}
}

// Freeze blocks all forking and reaping until resume is called. It returns the wait statuses of the unreleased processes.
func (r *Reaper) Freeze() (waitStatuses map[int]int, resume func()) {
	r.forkMu.Lock()
	r.mu.Lock()
	return r.waitStatuses, func() {
		r.mu.Unlock()
		r.forkMu.Unlock()
	}
}

// Adopt watches an existing process. If the process no longer exists, the result has already exited.
func (r *Reaper) Adopt(id ID) *Process {
	p := &Process{id: id, reaper: r, done: make(chan struct{})}
	r.mu.Lock()
	defer r.mu.Unlock()
	// Open before checking: if the start time still matches afterwards, the pidfd refers to the right process.
	if fd, err := unix.PidfdOpen(id.PID, unix.PIDFD_NONBLOCK); err == nil {
		if current, err := Identify(id.PID); err == nil && current == id {
			p.pidfd = os.NewFile(uintptr(fd), "pidfd")
			r.watched[id.PID] = p
			delete(r.waitStatuses, id.PID)
			go p.watchExit()
			return p
		}
		_ = unix.Close(fd)
	}
	status, known := r.waitStatuses[id.PID]
	delete(r.waitStatuses, id.PID)
	p.exitStatus = convertWaitStatus(syscall.WaitStatus(status))
	p.exitStatus.Lost = !known
	close(p.done)
	return p
}

// Start starts command in a new session and, unless group is nil, in that cgroup.
func (r *Reaper) Start(command Command, group *cgroup.Group) (p *Process, err error) {
	attr := &syscall.SysProcAttr{Setsid: true}
	fork := func() (err error) {
		p, err = r.forkChild(command, attr)
		return err
	}
	err = osthread.RunOnDedicatedThread(func() error {
		if command.NoNewPrivileges {
			if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
				return err
			}
		}
		if group == nil {
			return fork()
		}
		return group.Fork(attr, fork)
	})
	if err == nil && command.OOMScoreAdjust != 0 {
		applyOOMScore(p.id, group, command.OOMScoreAdjust)
	}
	return p, err
}

// RunWithParentDeathSignal runs command in a new session until it exits, and calls KillTree when ctx is done. The calling
// goroutine must be locked to its thread. The command gets SIGKILL when that thread exits, so it cannot race with the next
// supervisor.
func (r *Reaper) RunWithParentDeathSignal(ctx context.Context, command Command) (ExitStatus, error) {
	p, err := r.forkChild(command, &syscall.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGKILL})
	if err != nil {
		return ExitStatus{}, err
	}
	defer p.Release()
	select {
	case <-p.Done():
		return p.Wait(), ctx.Err()
	case <-ctx.Done():
	}
	KillTree(p.id)
	select {
	case <-p.Done():
	case <-time.After(KillTimeout):
	}
	return ExitStatus{}, ctx.Err()
}

func (r *Reaper) forkChild(command Command, attr *syscall.SysProcAttr) (*Process, error) {
	if user := command.User; user != nil {
		attr.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups}
	}
	fds := make([]uintptr, max(len(command.Files), 3))
	for i := range fds {
		fds[i] = r.nullDevice.Fd()
		if i < len(command.Files) && command.Files[i] != nil {
			fds[i] = command.Files[i].Fd()
		}
	}

	r.forkMu.RLock()
	defer r.forkMu.RUnlock()
	var pid int
	err := WithoutOOMProtection(func() (err error) {
		pid, err = syscall.ForkExec(command.Argv[0], command.Argv, &syscall.ProcAttr{Dir: command.Dir, Env: command.Env, Files: fds, Sys: attr})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", command.Argv[0], err)
	}
	id, err := Identify(pid)
	if err != nil {
		_ = unix.Kill(pid, unix.SIGKILL) // the child has not been reaped, so pid has not been reused
		return nil, fmt.Errorf("start %s: %w", command.Argv[0], err)
	}
	return r.Adopt(id), nil
}
