package pause

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// unprivilegedID is the user and the group of the process, as in Kubernetes.
const unprivilegedID = 65535

// handshakeByte is sent by the process when it is confined, and then by its parent when the process is in its cgroup.
const handshakeByte = 0

// Main runs the process that Start has created. Standard input is a socket to the parent. Main returns only on failure.
func Main() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s must be started by the supervisor", Subcommand)
	}
	// No signal from a container ends the process then, and the kernel reaps the children of a process that ignores SIGCHLD.
	signal.Ignore()
	parent := os.Stdin
	if err := confineProcess(); err != nil {
		_, _ = io.WriteString(parent, err.Error()) // the parent may have exited
		return err
	}
	if _, err := parent.Write([]byte{handshakeByte}); err != nil {
		return err
	}
	// If the parent dies before it responds, nothing would find and kill this process.
	if _, err := io.ReadFull(parent, make([]byte, 1)); err != nil {
		return err
	}
	_ = parent.Close()
	for {
		_ = unix.Pause() // always fails with EINTR
	}
}

func confineProcess() error {
	const rootDir = "/proc" // any directory that exists
	for _, step := range []struct {
		name  string
		apply func() error
	}{
		{"set the process name", func() error { return os.WriteFile("/proc/self/comm", []byte(Subcommand), 0) }},
		{"make the mounts private", func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") }},
		{"mount an empty root", func() error { return unix.Mount(Subcommand, rootDir, "tmpfs", unix.MS_RDONLY, "mode=555") }},
		{"enter the root", func() error { return unix.Chdir(rootDir) }},
		{"pivot_root", func() error { return unix.PivotRoot(".", ".") }},
		{"detach the host's mounts", func() error { return unix.Unmount(".", unix.MNT_DETACH) }},
		{"setgroups", func() error { return syscall.Setgroups(nil) }},
		{"setgid", func() error { return syscall.Setgid(unprivilegedID) }},
		{"setuid", func() error { return syscall.Setuid(unprivilegedID) }},
		{"clear PR_SET_DUMPABLE", func() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }},
	} {
		if err := step.apply(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}
