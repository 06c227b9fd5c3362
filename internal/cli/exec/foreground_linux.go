package exec

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"berth/internal/platform/process"
)

// runInForeground runs child with this process's terminal and signals until it exits. command has the user and the OOM score
// of child. If its user is nil, child runs as the current user.
func runInForeground(child *exec.Cmd, command process.Command, tty bool) error {
	// With a lower score than the pod's, child could cause an OOM kill of the main process. A sandbox can deny the write.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte(strconv.Itoa(command.OOMScoreAdjust)), 0)
	user := command.User
	if user == nil && !strings.HasPrefix(filepath.Base(child.Path), "crun") {
		return execReplace(child)
	}
	signals := subscribeToSignals()
	defer signal.Stop(signals)
	if user == nil {
		return runCrun(child, signals, tty)
	}

	// A new session prevents the pod's user from injecting input into the administrator's terminal with TIOCSTI.
	child.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Credential: &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups},
	}
	if tty {
		return runWithPTY(child, signals)
	}
	if err := child.Start(); err != nil {
		return err
	}
	return waitAndForwardSignals(child, -child.Process.Pid, signals, func() {})
}

// subscribeToSignals returns a channel of the signals that a foreground command must receive.
func subscribeToSignals() chan os.Signal {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGWINCH)
	return signals
}

// execReplace replaces this process with child by calling execve(2). It returns only on an error.
func execReplace(child *exec.Cmd) error {
	if child.Stdin == nil {
		devNull, err := os.Open(os.DevNull)
		if err != nil {
			return err
		}
		defer devNull.Close()
		if err := unix.Dup3(int(devNull.Fd()), unix.Stdin, 0); err != nil {
			return err
		}
	}
	if child.Dir != "" {
		if err := os.Chdir(child.Dir); err != nil {
			return err
		}
	}
	return syscall.Exec(child.Path, child.Args, child.Environ())
}

// runWithPTY runs child on a new pseudoterminal that its user owns, and copies data between that and this terminal.
func runWithPTY(child *exec.Cmd, signals <-chan os.Signal) error {
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	defer master.Close()
	defer slave.Close()
	resizeTerminal := func() { _ = pty.InheritSize(os.Stdin, master) } // A wrong size does not affect the command's result.
	resizeTerminal()
	if err := slave.Chown(int(child.SysProcAttr.Credential.Uid), -1); err != nil {
		return err
	}
	savedState, err := term.MakeRaw(unix.Stdin)
	if err != nil {
		return err
	}
	defer func() { _ = term.Restore(unix.Stdin, savedState) }()

	child.Stdin = slave
	child.Stdout = slave
	child.Stderr = slave
	child.SysProcAttr.Setctty = true
	if err := child.Start(); err != nil {
		return err
	}
	slave.Close()
	// A read from a terminal cannot be canceled, so both goroutines may run until this process exits.
	go func() { _, _ = io.Copy(master, os.Stdin) }()
	outputCopied := make(chan struct{})
	go func() {
		defer close(outputCopied)
		_, _ = io.Copy(os.Stdout, master)
	}()
	err = waitAndForwardSignals(child, -child.Process.Pid, signals, resizeTerminal)
	select {
	case <-outputCopied:
	case <-time.After(time.Second): // A background process still has the terminal open.
	}
	return err
}

// waitAndForwardSignals waits for child. It calls onResize for SIGWINCH and sends every other signal to targetPID, which
// is negative for a process group, as in kill(2).
func waitAndForwardSignals(child *exec.Cmd, targetPID int, signals <-chan os.Signal, onResize func()) error {
	waitErr := make(chan error)
	go func() { waitErr <- child.Wait() }()
	for {
		select {
		case err := <-waitErr:
			return err
		case received := <-signals:
			if received == unix.SIGWINCH {
				onResize()
			} else {
				_ = unix.Kill(targetPID, received.(unix.Signal)) // The target may have exited already.
			}
		}
	}
}
