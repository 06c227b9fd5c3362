package pause

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/cgroup"
	"berth/internal/platform/process"
)

const (
	startTimeout  = time.Minute
	maxErrorBytes = 1024
	cloneFlags    = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
	// oomScore is below that of any container, because the death of PID 1 kills them all.
	oomScore = "-998"
)

// EnsureNamespace returns the path of the PID namespace of the process in group, and starts that process if group is empty.
// The process lives until group is killed. Calls for one group must not overlap.
func EnsureNamespace(reaper *process.Reaper, group *cgroup.Group) (string, error) {
	pids := group.ListPIDs()
	if len(pids) == 0 {
		pid, err := startProcess(reaper, group)
		if err != nil {
			return "", fmt.Errorf("create the pod's PID namespace: %w", err)
		}
		pids = []int{pid}
	}
	return fmt.Sprintf("/proc/%d/ns/pid", pids[0]), nil
}

// startProcess adds the process to group only when it is confined, so any process in group is safe to share a namespace with.
func startProcess(reaper *process.Reaper, group *cgroup.Group) (pid int, err error) {
	binaryPath, err := supervisorapi.GetOwnBinaryPath()
	if err != nil {
		return 0, err
	}
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	socket := os.NewFile(uintptr(fds[0]), Subcommand)
	defer socket.Close()
	childSocket := os.NewFile(uintptr(fds[1]), Subcommand)
	child, err := reaper.StartInNamespaces(process.Command{
		Argv: []string{binaryPath, supervisorapi.Subcommand, Subcommand}, Dir: "/", Files: []*os.File{childSocket},
		// With these settings the Go runtime keeps no cgroup file open, and needs no new thread while the pod is at its pids limit.
		Env: []string{"GOMAXPROCS=1", "GOGC=off", "GODEBUG=containermaxprocs=0,updatemaxprocs=0"},
	}, cloneFlags)
	_ = childSocket.Close()
	if err != nil {
		return 0, err
	}
	defer child.Release()
	if err := completeHandshake(socket, child.ID().PID, group); err != nil {
		child.Kill()
		return 0, err
	}
	return child.ID().PID, nil
}

func completeHandshake(socket *os.File, pid int, group *cgroup.Group) error {
	if err := socket.SetDeadline(time.Now().Add(startTimeout)); err != nil {
		return err
	}
	message := make([]byte, maxErrorBytes)
	byteCount, err := socket.Read(message)
	if err != nil {
		return fmt.Errorf("wait for PID 1: %w", err)
	}
	if message[0] != handshakeByte {
		return errors.New(string(message[:byteCount]))
	}
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte(oomScore), 0) // a sandbox can deny it
	if err := group.CreateAndAdd(pid); err != nil {
		return err
	}
	_, err = socket.Write([]byte{handshakeByte})
	return err
}
