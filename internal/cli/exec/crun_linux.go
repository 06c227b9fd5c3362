package exec

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// runCrun runs crun as a child process and works around two of its behaviors:
//   - crun calls fchown(2) on its standard streams for the container's user, so a stream that refers to a file or a device
//     is replaced with a pipe.
//   - Older versions, such as Debian 12's, set the size of the container's terminal only once.
func runCrun(crun *exec.Cmd, signals <-chan os.Signal, tty bool) error {
	// os/exec creates a pipe for any stream that is not an *os.File.
	if crun.Stdin == nil {
		crun.Stdin = strings.NewReader("")
	} else if isFileOrDevice(os.Stdin) {
		crun.Stdin = struct{ io.Reader }{os.Stdin}
	}
	if isFileOrDevice(os.Stdout) {
		crun.Stdout = struct{ io.Writer }{os.Stdout}
	}
	if isFileOrDevice(os.Stderr) {
		crun.Stderr = struct{ io.Writer }{os.Stderr}
	}
	if isSameFile(os.Stdout, os.Stderr) {
		crun.Stderr = crun.Stdout // A shared pipe preserves the order of the two streams.
	}
	crun.WaitDelay = time.Second // A background process of the command may keep the pipes open.
	if err := crun.Start(); err != nil {
		return err
	}
	err := waitAndForwardSignals(crun, crun.Process.Pid, signals, func() {
		if tty {
			resizeChildTerminal(crun.Process.Pid)
		}
	})
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return err
}

func isSameFile(first, second *os.File) bool {
	firstInfo, firstErr := first.Stat()
	secondInfo, secondErr := second.Stat()
	return firstErr == nil && secondErr == nil && os.SameFile(firstInfo, secondInfo)
}

// isFileOrDevice reports whether file is open and is not a pipe, a socket or a terminal.
func isFileOrDevice(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 && !term.IsTerminal(int(file.Fd()))
}

// resizeChildTerminal copies the window size of standard input to each pty master that process pid has open, using
// pidfd_getfd(2). Errors are ignored, because a wrong size does not affect the command's result.
func resizeChildTerminal(pid int) {
	size, err := unix.IoctlGetWinsize(unix.Stdin, unix.TIOCGWINSZ)
	if err != nil {
		return
	}
	pidFD, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(pidFD)
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, link := range links {
		if target, _ := os.Readlink(link); filepath.Base(target) != "ptmx" {
			continue
		}
		childFD, _ := strconv.Atoi(filepath.Base(link))
		if masterFD, err := unix.PidfdGetfd(pidFD, childFD, 0); err == nil {
			_ = unix.IoctlSetWinsize(masterFD, unix.TIOCSWINSZ, size)
			unix.Close(masterFD)
		}
	}
}
