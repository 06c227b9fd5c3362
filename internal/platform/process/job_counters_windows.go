package process

import (
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"berth/internal/platform/accounting"
)

// basicAccounting is JOBOBJECT_BASIC_ACCOUNTING_INFORMATION. Its times are in units of 100 ns.
type basicAccounting struct {
	userTime, kernelTime int64
	_                    [2]int64
	_                    [2]uint32
	activeProcessCount   uint32
	_                    uint32
}

// ReadCounters returns the resource usage of the job. Disk includes pipes and sockets, which Windows does not count separately.
func (j Job) ReadCounters() (accounting.Counters, error) {
	const (
		basicAccountingInformation      = 1
		basicAndIOAccountingInformation = 8
	)
	var info struct {
		basic basicAccounting
		io    windows.IO_COUNTERS
	}
	if j.queryInformation(basicAndIOAccountingInformation, &info) != nil {
		if err := j.queryInformation(basicAccountingInformation, &info.basic); err != nil {
			return accounting.Counters{}, fmt.Errorf("query job object accounting: %w", err)
		}
	}
	counters := accounting.Counters{
		MemoryBytes: j.MemoryUsage(),
		PIDCount:    int64(info.basic.activeProcessCount),
		CPUTime:     time.Duration(info.basic.userTime+info.basic.kernelTime) * 100,
		Disk:        accounting.Transfer{ReadBytes: int64(info.io.ReadTransferCount), WrittenBytes: int64(info.io.WriteTransferCount)},
	}
	// MemoryUsage uses an information class that is not documented, and that not every system has.
	if counters.MemoryBytes == 0 {
		for _, pid := range j.listPIDs() {
			counters.MemoryBytes += readCommittedMemory(uint32(pid))
		}
	}
	return counters, nil
}

// listPIDs returns up to 2,048 processes of the job.
func (j Job) listPIDs() []uintptr {
	list := new(struct {
		assignedCount, listedCount uint32
		pids                       [2048]uintptr
	})
	_ = j.queryInformation(windows.JobObjectBasicProcessIdList, list) // After ERROR_MORE_DATA, the list is valid and partial.
	return list.pids[:list.listedCount]
}

// readCommittedMemory returns the private committed memory of the process pid in bytes, or 0 if it has exited.
func readCommittedMemory(pid uint32) int64 {
	process, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, pid)
	if err != nil {
		return 0
	}
	defer windows.CloseHandle(process)
	var info struct { // PROCESS_MEMORY_COUNTERS
		_             [2]uint32
		_             [6]uintptr
		pagefileUsage uintptr
		_             uintptr
	}
	_ = callKernel32("K32GetProcessMemoryInfo", uintptr(process), uintptr(unsafe.Pointer(&info)), unsafe.Sizeof(info))
	return int64(info.pagefileUsage)
}
