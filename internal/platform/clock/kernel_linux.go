package clock

import (
	"time"

	"golang.org/x/sys/unix"
)

// readKernelClock returns CLOCK_MONOTONIC, which Go's timers use too. It does not advance while the machine is suspended.
func readKernelClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for an invalid clock ID
	return time.Duration(now.Nano())
}
