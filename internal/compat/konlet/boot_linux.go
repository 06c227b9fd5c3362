package konlet

import (
	"time"

	"golang.org/x/sys/unix"
)

// getBootTime returns the time of the last boot. On error it returns the zero time, which no container predates.
func getBootTime() time.Time {
	var uptime unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(uptime.Nano()))
}
