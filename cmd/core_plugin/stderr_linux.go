package main

import (
	"log"
	"os"

	"golang.org/x/sys/unix"
)

// detachStderr moves os.Stderr to a new descriptor, so that redirectRuntimeOutput affects only the Go runtime's own output.
// The caller must keep the result reachable, because collecting it would close descriptor 2.
func detachStderr() (original *os.File) {
	original = os.Stderr
	if descriptor, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, unix.Stderr+1); err == nil {
		os.Stderr = os.NewFile(uintptr(descriptor), original.Name())
		log.SetOutput(os.Stderr)
	}
	return original
}

// redirectRuntimeOutput makes the Go runtime write to file in place of standard error. The caller may close file.
func redirectRuntimeOutput(file *os.File) error { return unix.Dup3(int(file.Fd()), unix.Stderr, 0) }
