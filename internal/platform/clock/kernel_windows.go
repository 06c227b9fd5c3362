package clock

import (
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	kernel32                  = windows.NewLazySystemDLL("kernel32.dll")
	queryPerformanceCounter   = kernel32.NewProc("QueryPerformanceCounter")
	queryPerformanceFrequency = kernel32.NewProc("QueryPerformanceFrequency")
)

// readKernelClock returns the performance counter, which is the same for all processes.
func readKernelClock() time.Duration {
	var ticks, ticksPerSecond int64
	// Neither call can fail.
	_, _, _ = queryPerformanceCounter.Call(uintptr(unsafe.Pointer(&ticks)))
	_, _, _ = queryPerformanceFrequency.Call(uintptr(unsafe.Pointer(&ticksPerSecond)))
	return time.Duration(ticks/ticksPerSecond)*time.Second + time.Duration(ticks%ticksPerSecond*int64(time.Second)/ticksPerSecond)
}
