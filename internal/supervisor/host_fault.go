package supervisor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"

	"berth/internal/platform/clock"
	"berth/internal/platform/syncutil"
)

// The values of Exit.HostFault, other than disk faults.
const (
	setupFault = "the host could not set up the process"
	stallFault = "the supervisor was stalled"
)

const (
	diskPollInterval  = 250 * time.Millisecond
	heartbeatInterval = 500 * time.Millisecond
	// minStallDuration is the gap between two heartbeats that counts as a stall.
	minStallDuration = 2 * time.Second
	// stallGracePeriod is how long after a stall the failure of a process that ran during it is attributed to the stall.
	stallGracePeriod = 5 * time.Second
)

// faultDetector finds the faults of the host that can explain the failure of a process. A stall of the supervisor is one:
// nothing reads the process's output meanwhile, so its writes block, and its handlers and probes time out.
type faultDetector struct {
	clock             *clock.Clock
	describeDiskFault func() string
	// releaseDiskReserve frees enough space on a full disk for one restart, while the reserve lasts.
	releaseDiskReserve func()
	// flushResumeSignal, unless nil, returns when every SIGCONT that has arrived is recorded.
	flushResumeSignal func()

	mu sync.Mutex
	// heartbeatCount is the number of active startHeartbeat calls. lastHeartbeatAt is valid while it is positive.
	heartbeatCount  int
	lastHeartbeatAt time.Time
	stallEndedAt    time.Time
}

// describeFault returns the fault that explains the present failure of a process, or "". startedAt is zero if the process
// never started. A process that started after a stall is not excused by it.
func (d *faultDetector) describeFault(startedAt time.Time) string {
	if fault := d.describeDiskFault(); fault != "" {
		return fault
	}
	// After a stall, the failure may be noticed before the signal is received and before the heartbeat's timer fires.
	if d.flushResumeSignal != nil {
		d.flushResumeSignal()
	}
	d.recordHeartbeat()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !startedAt.IsZero() && startedAt.Before(d.stallEndedAt) && d.clock.Since(d.stallEndedAt) < stallGracePeriod {
		return stallFault
	}
	return ""
}

// waitForDiskRecovery returns when the disk has no fault, or ctx is done.
func (d *faultDetector) waitForDiskRecovery(ctx context.Context) {
	for ctx.Err() == nil && d.describeDiskFault() != "" {
		syncutil.Sleep(ctx, diskPollInterval)
	}
}

// startHeartbeat detects stalls that end without a signal, such as a frozen cgroup, until stop is called. It needs a timer,
// so it is for bounded work only.
func (d *faultDetector) startHeartbeat() (stop func()) {
	d.addHeartbeats(1)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for syncutil.Sleep(ctx, heartbeatInterval) {
			d.recordHeartbeat()
		}
	}()
	return func() {
		cancel()
		d.addHeartbeats(-1)
	}
}

func (d *faultDetector) addHeartbeats(delta int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.recordHeartbeatLocked()
	d.heartbeatCount += delta
}

func (d *faultDetector) recordHeartbeat() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.recordHeartbeatLocked()
}

func (d *faultDetector) recordHeartbeatLocked() {
	now := d.clock.Now()
	if d.heartbeatCount > 0 && now.Sub(d.lastHeartbeatAt) >= minStallDuration {
		d.stallEndedAt = now
	}
	d.lastHeartbeatAt = now
}

// isResourceError reports whether err shows that the host lacks a resource, which it may have again later.
func isResourceError(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{
		syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.EAGAIN,
	}, errno)
}

// isCausedByHost classifies an error from the creation or the start of an attempt. The driver's classification applies,
// unless the error number shows that the host ran out of a resource, or that the kernel rejected one of the task's values.
func isCausedByHost(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	if isStartError(err) {
		return isResourceError(err)
	}
	return !slices.Contains([]syscall.Errno{syscall.EINVAL, syscall.ERANGE, syscall.E2BIG, syscall.ELOOP, syscall.ENAMETOOLONG}, errno)
}
