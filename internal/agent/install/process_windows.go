package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"berth/internal/platform/winservice"
)

// terminateTimeout limits the wait for a process to exit after TerminateProcess.
const terminateTimeout = 10 * time.Second

// listProcesses yields the ID and the command line of each process whose executable matches.
func listProcesses(matchExecutable func(path string) bool) iter.Seq2[int, []string] {
	return func(yield func(int, []string) bool) {
		for pid, name := range winservice.ListProcesses() {
			if !matchExecutable(name) {
				continue
			}
			process, err := windows.OpenProcess(windows.PROCESS_QUERY_INFORMATION|windows.PROCESS_VM_READ, false, uint32(pid))
			if err != nil {
				continue // The process has exited.
			}
			argv := readProcessArgv(process)
			windows.CloseHandle(process)
			if len(argv) > 0 && !yield(pid, argv) {
				return
			}
		}
	}
}

// resolveProcessPath returns path, because services and plugins have absolute paths on their command lines.
func resolveProcessPath(_ int, path string) string { return path }

// terminateProcess kills the process, and waits for it to exit.
func terminateProcess(_ context.Context, pid int) error {
	process, err := windows.OpenProcess(windows.PROCESS_TERMINATE|windows.SYNCHRONIZE, false, uint32(pid))
	if errors.Is(err, windows.ERROR_INVALID_PARAMETER) {
		return nil // The process has exited.
	} else if err != nil {
		return err
	}
	defer windows.CloseHandle(process)
	err = windows.TerminateProcess(process, 1)
	if event, _ := windows.WaitForSingleObject(process, uint32(terminateTimeout.Milliseconds())); event != windows.WAIT_OBJECT_0 {
		return cmp.Or(err, fmt.Errorf("it did not exit within %v of TerminateProcess", terminateTimeout))
	}
	return nil
}

// readProcessArgv reads the command line from the PEB of process. It returns nil if the process has exited.
func readProcessArgv(process windows.Handle) []string {
	// These types mirror PROCESS_BASIC_INFORMATION and UNICODE_STRING with uintptr fields, because the addresses belong to
	// another process.
	var (
		basicInfo         struct{ _, pebAddress, _, _, _, _ uintptr }
		parametersAddress uintptr
		commandLine       struct {
			byteCount, _ uint16
			address      uintptr
		}
		buffer [1 << 15]uint16
	)
	const (
		parametersOffset  = unsafe.Offsetof(windows.PEB{}.ProcessParameters)
		commandLineOffset = unsafe.Offsetof(windows.RTL_USER_PROCESS_PARAMETERS{}.CommandLine)
	)
	readMemory := func(address uintptr, destination unsafe.Pointer, size uintptr) bool {
		return windows.ReadProcessMemory(process, address, (*byte)(destination), size, nil) == nil
	}
	err := windows.NtQueryInformationProcess(process, windows.ProcessBasicInformation,
		unsafe.Pointer(&basicInfo), uint32(unsafe.Sizeof(basicInfo)), nil)
	ok := err == nil &&
		readMemory(basicInfo.pebAddress+parametersOffset, unsafe.Pointer(&parametersAddress), unsafe.Sizeof(parametersAddress)) &&
		readMemory(parametersAddress+commandLineOffset, unsafe.Pointer(&commandLine), unsafe.Sizeof(commandLine)) &&
		readMemory(commandLine.address, unsafe.Pointer(&buffer), uintptr(commandLine.byteCount))
	if !ok {
		return nil
	}
	argv, _ := windows.DecomposeCommandLine(windows.UTF16ToString(buffer[:])) // It fails only for a string with a NUL.
	return argv
}
