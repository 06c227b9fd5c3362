package hostinfo

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"
)

// ReadBootID returns an identifier that is unique to the current boot. It is the creation time of services.exe: Windows
// cannot run without that process, any user can query it, and unlike the boot time it does not change when the clock is set.
func ReadBootID() (string, error) {
	var list []uint64
	var err error = windows.STATUS_INFO_LENGTH_MISMATCH
	for size := uint32(128 << 10); errors.Is(err, windows.STATUS_INFO_LENGTH_MISMATCH); size *= 2 {
		list = make([]uint64, size/8)
		err = windows.NtQuerySystemInformation(windows.SystemProcessInformation, unsafe.Pointer(&list[0]), size, nil)
	}
	if err != nil {
		return "", fmt.Errorf("list processes: %w", err)
	}
	// Processes are listed oldest first, so a later process with the same name is never matched.
	for entry := unsafe.Pointer(&list[0]); ; {
		process := (*windows.SYSTEM_PROCESS_INFORMATION)(entry)
		if strings.EqualFold(process.ImageName.String(), "services.exe") {
			return strconv.FormatInt(process.CreateTime, 36), nil
		}
		if process.NextEntryOffset == 0 {
			return "", errors.New("services.exe is not running")
		}
		entry = unsafe.Add(entry, process.NextEntryOffset)
	}
}

// ReadMemory returns the total and available memory of the host in bytes.
func ReadMemory() (total, available int64) {
	var status struct {
		length, load     uint32
		total, available int64
		_                [5]uint64
	}
	status.length = uint32(unsafe.Sizeof(status))
	// On error, both values are 0.
	_, _, _ = windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx").Call(uintptr(unsafe.Pointer(&status)))
	return status.total, status.available
}
