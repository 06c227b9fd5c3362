package supervisor

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// watchResumeSignal records each SIGCONT as the end of a stall, until stop is called. It needs no timer. Call it before any
// other use of d.
func (d *faultDetector) watchResumeSignal() (stop func()) {
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, unix.SIGCONT)
	// One goroutine receives the signals and answers the flushes, so that a flush never overtakes a received signal.
	flushes := make(chan chan struct{})
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-resumed:
				d.recordStallEnd()
			case flushed := <-flushes:
				if len(resumed) > 0 {
					<-resumed
					d.recordStallEnd()
				}
				close(flushed)
			case <-stopped:
				return
			}
		}
	}()
	d.flushResumeSignal = func() {
		waitForSignalDelivery()
		flushed := make(chan struct{})
		select {
		case flushes <- flushed:
			<-flushed
		case <-stopped:
		}
	}
	return func() {
		signal.Stop(resumed)
		close(stopped)
	}
}

func (d *faultDetector) recordStallEnd() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stallEndedAt = d.clock.Now()
}

// waitForSignalDelivery returns when the runtime has sent every signal that it has caught to its channels. signal.Stop
// waits for that.
func waitForSignalDelivery() {
	unused := make(chan os.Signal, 1)
	signal.Notify(unused, unix.SIGCONT)
	signal.Stop(unused)
}
