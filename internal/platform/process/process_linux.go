package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/moby/sys/signal"
	"golang.org/x/sys/unix"
)

// zombieReapTimeout limits the wait for another parent to reap a process, after which the pidfd has its exit status.
const zombieReapTimeout = 50 * time.Millisecond

// Process is a process that a Reaper watches.
type Process struct {
	id     ID
	reaper *Reaper
	// pidfd is nil if the process no longer existed when it was adopted.
	pidfd      *os.File
	done       chan struct{}
	exitStatus ExitStatus
}

// Signal sends a signal, given by name or number. It does nothing if the process has exited.
func (p *Process) Signal(name string) error {
	number, err := signal.ParseSignal(name)
	if err != nil {
		return err
	}
	p.withPidfd(func(pidfd int) { err = unix.PidfdSendSignal(pidfd, number, nil, 0) })
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

// Kill sends SIGKILL.
func (p *Process) Kill() { _ = p.Signal("KILL") } // fails only if the process no longer exists

// DuplicateFD returns a duplicate of the process's descriptor fd, with pidfd_getfd(2).
func (p *Process) DuplicateFD(fd int) (file *os.File, err error) {
	err = os.ErrProcessDone
	p.withPidfd(func(pidfd int) {
		var duplicate int
		duplicate, err = unix.PidfdGetfd(pidfd, fd, 0)
		if err == nil {
			file = os.NewFile(uintptr(duplicate), "adopted")
		}
	})
	return file, err
}

// Release stops watching the process and closes its pidfd. Until then, Reaper.Freeze reports its exit.
func (p *Process) Release() {
	p.reaper.removeProcess(p)
	if p.pidfd != nil {
		_ = p.pidfd.Close()
	}
}

// withPidfd calls action, unless there is no pidfd or Release has closed it.
func (p *Process) withPidfd(action func(pidfd int)) {
	if p.pidfd == nil {
		return
	}
	if conn, err := p.pidfd.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { action(int(fd)) })
	}
}

// watchExit sets p.exitStatus and closes p.done when the process exits. It waits in the network poller, so it occupies no thread.
func (p *Process) watchExit() {
	defer close(p.done)
	p.exitStatus = ExitStatus{Lost: true}
	conn, err := p.pidfd.SyscallConn()
	if err != nil || conn.Read(func(fd uintptr) bool { return pollFD(int(fd), unix.POLLIN, 0) }) != nil {
		return
	}
	if status, isChild := p.reaper.collectWaitStatus(p.id.PID); isChild {
		p.exitStatus = convertWaitStatus(status)
		return
	}
	p.withPidfd(func(pidfd int) { p.exitStatus = readNonChildExit(pidfd, p.id) })
}

// readNonChildExit returns the exit status of a process that has another parent. It reads /proc while the process is a
// zombie, and afterwards the pidfd, which needs Linux 6.15.
func readNonChildExit(pidfd int, id ID) ExitStatus {
	if stat, err := readProcStat(id.PID); err == nil && stat.startTime == id.StartTime && stat.isZombie {
		return convertWaitStatus(stat.waitStatus)
	}
	pollFD(pidfd, 0, zombieReapTimeout) // POLLHUP arrives when the parent has reaped the process
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	if unix.IoctlPidfdInfo(pidfd, &info) == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0 {
		return convertWaitStatus(syscall.WaitStatus(info.Exit_code))
	}
	return ExitStatus{Lost: true}
}

// pollFD reports whether poll(2) returns an event for fd within timeout.
func pollFD(fd int, events int16, timeout time.Duration) bool {
	for {
		readyCount, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, int(timeout.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return readyCount > 0
		}
	}
}

func convertWaitStatus(status syscall.WaitStatus) ExitStatus {
	if status.Signaled() {
		return ExitStatus{Code: 128 + int(status.Signal()), Signal: int(status.Signal())}
	}
	return ExitStatus{Code: status.ExitStatus()}
}

// procStat holds fields of /proc/PID/stat.
type procStat struct {
	parentPID  int
	sessionID  int
	startTime  uint64
	isZombie   bool
	waitStatus syscall.WaitStatus
}

func readProcStat(pid int) (procStat, error) {
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return procStat{}, err
	}
	// These are the field numbers of proc(5). Field 2, the command name in parentheses, can contain any character.
	const (
		stateField     = 3
		parentField    = 4
		sessionField   = 6
		startTimeField = 22
		exitCodeField  = 52
	)
	_, afterName, _ := bytes.CutLast(content, []byte(")"))
	fields := bytes.Fields(afterName)
	if len(fields) <= exitCodeField-stateField {
		return procStat{}, fmt.Errorf("parse /proc/%d/stat: field %d is missing", pid, exitCodeField)
	}
	startTime, startTimeErr := strconv.ParseUint(string(fields[startTimeField-stateField]), 10, 64)
	waitStatus, waitStatusErr := strconv.ParseUint(string(fields[exitCodeField-stateField]), 10, 32)
	parentPID, parentErr := strconv.Atoi(string(fields[parentField-stateField]))
	sessionID, sessionErr := strconv.Atoi(string(fields[sessionField-stateField]))
	stat := procStat{
		parentPID: parentPID, sessionID: sessionID, startTime: startTime,
		isZombie: fields[0][0] == 'Z', waitStatus: syscall.WaitStatus(waitStatus),
	}
	return stat, errors.Join(startTimeErr, waitStatusErr, parentErr, sessionErr)
}

// Identify returns the ID of the process that currently has pid.
func Identify(pid int) (ID, error) {
	stat, err := readProcStat(pid)
	return ID{PID: pid, StartTime: stat.startTime}, err
}

// KillSession kills a process that Reaper.Start started, as KillTree does. If leader has exited, it kills its process group.
func KillSession(leader ID) {
	// The kernel does not reuse a PID while a process group has that ID. If another process has the PID, the group is gone.
	if current, err := Identify(leader.PID); err != nil {
		_ = unix.Kill(-leader.PID, unix.SIGKILL) // usually ESRCH
	} else if current == leader {
		KillTree(leader)
	}
}
