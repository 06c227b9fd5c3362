//go:build unix

package hook

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// processGroup is a Unix process group. Its leader is a shell that kills the group at EOF on a pipe from this process, so
// the group is killed even if this process gets SIGKILL.
type processGroup struct{ leader *exec.Cmd }

func newProcessGroup() (*processGroup, error) {
	// The trap protects the leader from a hook that signals its own process group.
	leader := exec.Command("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -KILL 0")
	leader.Env = []string{}
	leader.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := leader.StdinPipe(); err != nil {
		return nil, err
	}
	return &processGroup{leader}, leader.Start()
}

func (g *processGroup) startCommand(cmd *exec.Cmd) error {
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.leader.Process.Pid}
	return cmd.Start()
}

func (g *processGroup) killAll(hook *os.Process) error {
	if hook.Signal(syscall.SIGSTOP) == nil {
		killProcessTree(hook.Pid)
	}
	return syscall.Kill(-g.leader.Process.Pid, syscall.SIGKILL)
}

// killProcessTree kills pid and its descendants, including those in another process group, such as the children of
// timeout(1) and sudo. It stops each process first, so that it can neither fork nor reap a child and free its PID.
func killProcessTree(pid int) {
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	childrenFiles, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range childrenFiles {
		children, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(children)) {
			if child, err := strconv.Atoi(field); err == nil {
				killProcessTree(child)
			}
		}
	}
	_ = syscall.Kill(pid, syscall.SIGKILL)
}

func (g *processGroup) releaseGroup() {
	_ = g.leader.Process.Kill()
	_ = g.leader.Wait()
}
