package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/windows"

	"berth/internal/platform/retry"
)

// killedExitCode is the exit code of a process that Berth kills. It matches SIGKILL on Linux.
const killedExitCode = 137

// A process that has just started has no console yet, so Interrupt retries.
const (
	initialAttachInterval = 10 * time.Millisecond
	maxAttachInterval     = 500 * time.Millisecond
	attachTimeout         = 2500 * time.Millisecond
)

// Parent creates and adopts processes.
type Parent struct{ interruptArgv []string }

// NewParent returns a Parent. interruptArgv is a command that calls Interrupt with the PID that is appended to it.
func NewParent(interruptArgv ...string) Parent {
	// Enable Ctrl-C, because children inherit the flag that ignores it.
	_ = callKernel32("SetConsoleCtrlHandler", 0, 0)
	return Parent{interruptArgv}
}

// Process is a process that a Parent watches.
type Process struct {
	id            ID
	interruptArgv []string
	done          chan struct{}
	exitStatus    ExitStatus

	mu sync.Mutex
	// treeJob contains the descendants of a process that Start created. It is zero after Release.
	treeJob Job
}

// Adopt watches an existing process. If the process no longer exists, the result has already exited and its status is lost.
// An exited process exists for as long as a HandleOwner retains it.
func (parent Parent) Adopt(id ID) *Process {
	p := &Process{id: id, interruptArgv: parent.interruptArgv, done: make(chan struct{}), exitStatus: ExitStatus{Lost: true}}
	handle, err := id.openHandle(windows.SYNCHRONIZE)
	if err != nil {
		close(p.done)
		return p
	}
	go func() {
		defer close(p.done)
		defer windows.CloseHandle(handle)
		var code uint32
		if _, err := windows.WaitForSingleObject(handle, windows.INFINITE); err == nil && windows.GetExitCodeProcess(handle, &code) == nil {
			p.exitStatus = ExitStatus{Code: int(code)}
		}
	}()
	return p
}

// Resume resumes a process that Parent.Create created. It has no effect on a running process.
func (id ID) Resume() error {
	return id.withHandle(windows.PROCESS_SUSPEND_RESUME, resumeProcess)
}

func resumeProcess(process windows.Handle) error {
	if status, _, _ := windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess").Call(uintptr(process)); status != 0 {
		return windows.NTStatus(status)
	}
	return nil
}

// Signal kills the process for SIGKILL. For any other signal, it sends Ctrl-C to the process's console.
func (p *Process) Signal(name string) error {
	name = strings.TrimPrefix(strings.ToUpper(name), "SIG")
	if name == "KILL" || name == "9" {
		p.Kill()
		return nil
	}
	command := exec.Command(p.interruptArgv[0], slices.Concat(p.interruptArgv[1:], []string{strconv.Itoa(p.id.PID)})...)
	command.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS}
	// The open handle prevents reuse of the PID while the command runs.
	err := p.id.withHandle(windows.SYNCHRONIZE, func(process windows.Handle) error {
		if output, err := command.CombinedOutput(); err != nil && !waitForExit(process, 0) {
			return fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
		}
		return nil
	})
	if errors.Is(err, os.ErrProcessDone) {
		return nil
	}
	return err
}

// Interrupt sends Ctrl-C to all processes on the console of pid. It attaches the calling process to that console, so the
// caller must have no console and must exit afterwards.
func Interrupt(pid int) error {
	process, err := windows.OpenProcess(windows.SYNCHRONIZE, false, uint32(pid))
	if err != nil {
		return err
	}
	defer windows.CloseHandle(process)
	deadline := time.Now().Add(attachTimeout)
	backoff := retry.NewBackoff(initialAttachInterval, maxAttachInterval)
	for {
		err := callKernel32("AttachConsole", uintptr(pid))
		if err == nil {
			break
		}
		if time.Now().After(deadline) || waitForExit(process, backoff.Next()) {
			return fmt.Errorf("process %d has no console for a Ctrl-C: %w", pid, err)
		}
	}
	return errors.Join(callKernel32("SetConsoleCtrlHandler", 0, 1), windows.GenerateConsoleCtrlEvent(windows.CTRL_C_EVENT, 0))
}

// Kill terminates the process.
func (p *Process) Kill() { p.id.terminateProcess() }

// KillProcessTree terminates the process and, if Start created it, all of its descendants, even after it has exited.
func (p *Process) KillProcessTree() {
	p.Kill()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.treeJob != 0 {
		_ = p.treeJob.Kill() // there is no stronger way to kill them
	}
}

// Release closes the job of a process that Start created. Its descendants keep running.
func (p *Process) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.treeJob != 0 {
		p.treeJob.Close()
		p.treeJob = 0
	}
}

func (id ID) terminateProcess() { _ = id.Kill() } // fails only if the process has exited

// IdentifySelf returns the ID of this process.
func IdentifySelf() (ID, error) { return identifyByHandle(os.Getpid(), windows.CurrentProcess()) }

// Kill terminates the process. It returns an error if the process has exited.
func (id ID) Kill() error {
	return id.withHandle(windows.PROCESS_TERMINATE, func(process windows.Handle) error {
		return windows.TerminateProcess(process, killedExitCode)
	})
}

// openHandle returns a handle to the process, or os.ErrProcessDone if it no longer exists.
func (id ID) openHandle(access uint32) (windows.Handle, error) {
	// Check the start time with minimal access first, because an unrelated process that has reused the PID may deny more.
	queryHandle, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, uint32(id.PID))
	if errors.Is(err, windows.ERROR_INVALID_PARAMETER) || errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		return 0, os.ErrProcessDone
	} else if err != nil {
		return 0, err
	}
	defer windows.CloseHandle(queryHandle)
	if current, err := identifyByHandle(id.PID, queryHandle); err != nil {
		return 0, err
	} else if current != id {
		return 0, os.ErrProcessDone
	}
	return windows.OpenProcess(access|windows.PROCESS_QUERY_LIMITED_INFORMATION, false, uint32(id.PID))
}

func (id ID) withHandle(access uint32, action func(windows.Handle) error) error {
	process, err := id.openHandle(access)
	if err != nil {
		return err
	}
	defer windows.CloseHandle(process)
	return action(process)
}

func identifyByHandle(pid int, process windows.Handle) (ID, error) {
	var creationTime, exitTime, kernelTime, userTime windows.Filetime
	err := windows.GetProcessTimes(process, &creationTime, &exitTime, &kernelTime, &userTime)
	return ID{PID: pid, StartTime: uint64(creationTime.HighDateTime)<<32 | uint64(creationTime.LowDateTime)}, err
}

// waitForExit reports whether process exits within timeout.
func waitForExit(process windows.Handle, timeout time.Duration) bool {
	event, _ := windows.WaitForSingleObject(process, uint32(max(timeout, 0).Milliseconds())) // an error gives WAIT_FAILED
	return event == windows.WAIT_OBJECT_0
}

// callKernel32 calls a function of kernel32.dll that returns zero on failure.
//
//go:uintptrescapes
func callKernel32(name string, args ...uintptr) error {
	if ok, _, err := windows.NewLazySystemDLL("kernel32.dll").NewProc(name).Call(args...); ok == 0 {
		return err
	}
	return nil
}
