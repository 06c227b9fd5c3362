package main

import (
	"os"

	"golang.org/x/sys/windows"
)

// detachStderr returns os.Stderr, whose handle redirectRuntimeOutput does not affect.
func detachStderr() (original *os.File) { return os.Stderr }

// redirectRuntimeOutput makes the Go runtime write to file in place of standard error. The caller may close file. The agent's
// first file stays in use: its path does not change until the next boot.
func redirectRuntimeOutput(file *os.File) error {
	if current, err := windows.GetStdHandle(windows.STD_ERROR_HANDLE); err == nil && current != windows.Stderr {
		return nil
	}
	var handle windows.Handle
	process := windows.CurrentProcess()
	err := windows.DuplicateHandle(process, windows.Handle(file.Fd()), process, &handle, 0, false, windows.DUPLICATE_SAME_ACCESS)
	if err != nil {
		return err
	}
	return windows.SetStdHandle(windows.STD_ERROR_HANDLE, handle)
}
