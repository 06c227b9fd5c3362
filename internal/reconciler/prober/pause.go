package prober

import (
	"context"
	"sync"
	"time"

	"berth/internal/platform/clock"
	"berth/internal/platform/syncutil"
)

// PauseThreshold is how overdue a timer must be to show that the agent was paused.
const PauseThreshold = time.Second

// pauseDetector detects that the agent was paused, for example by SIGSTOP, from the probes' own timers being overdue. It has no
// timer of its own. A pause during which no timer was due has delayed no probe, and is not detected.
type pauseDetector struct {
	clock *clock.Clock

	mu sync.Mutex
	// dueTimes has the due time of each call of sleepUntil that has not returned.
	dueTimes  map[*time.Time]struct{}
	resumedAt time.Time
}

func newPauseDetector(steadyClock *clock.Clock) *pauseDetector {
	return &pauseDetector{clock: steadyClock, dueTimes: map[*time.Time]struct{}{}}
}

// getResumedAt returns the end of the last pause, or the zero time. It also examines the timers whose goroutines have not run
// yet, because after a pause the caller may be the first to run.
func (d *pauseDetector) getResumedAt() time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	for dueAt := range d.dueTimes {
		d.checkOverdueLocked(*dueAt)
	}
	return d.resumedAt
}

// checkOverdueLocked records a pause if dueAt is overdue and no recorded pause explains that.
func (d *pauseDetector) checkOverdueLocked(dueAt time.Time) {
	if now := d.clock.Now(); now.Sub(dueAt) >= PauseThreshold && dueAt.After(d.resumedAt) {
		d.resumedAt = now
	}
}

// sleepUntil blocks until the steady time dueAt or until ctx is done.
func (d *pauseDetector) sleepUntil(ctx context.Context, dueAt time.Time) {
	duration := d.clock.Until(dueAt)
	if duration <= 0 { // The previous attempt took longer than the period.
		return
	}
	d.mu.Lock()
	d.dueTimes[&dueAt] = struct{}{}
	d.mu.Unlock()

	syncutil.Sleep(ctx, duration)

	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.dueTimes, &dueAt)
	d.checkOverdueLocked(dueAt)
}

// runMonitored calls attempt, and reports whether the agent was paused meanwhile for a significant part of timeout.
func (d *pauseDetector) runMonitored(timeout time.Duration, attempt func()) (wasPaused bool) {
	const minTolerance = 50 * time.Millisecond
	tolerance := min(max(timeout/4, minTolerance), PauseThreshold)
	startedAt := d.clock.Now()
	wallStartedAt := d.clock.ToWall(startedAt)

	ctx, stopHeartbeat := context.WithCancel(context.Background())
	var heartbeat sync.WaitGroup
	heartbeat.Go(func() {
		lastBeatAt := startedAt
		for isLastBeat := false; !isLastBeat; {
			d.sleepUntil(ctx, lastBeatAt.Add(tolerance/2))
			isLastBeat = ctx.Err() != nil
			now := d.clock.Now()
			wasPaused = wasPaused || now.Sub(lastBeatAt) > tolerance+tolerance/2
			lastBeatAt = now
		}
	})
	attempt()
	stopHeartbeat()
	heartbeat.Wait()
	// The steady clock stops while the VM is suspended, so a suspension appears as a step of the wall clock.
	return wasPaused || d.clock.ToWall(startedAt).After(wallStartedAt)
}
