// Package clock provides the steady clock: the wall-clock time at an anchor, plus the monotonic time since then.
//
// A step of the wall clock does not move the steady clock, so the difference of two of its times is a true duration. Unlike
// Go's monotonic reading, a steady time keeps its meaning when it is stored or sent to another process of the same boot.
// Until the first step, both clocks show the same time, so wall-clock times that an earlier release stored remain valid.
//
// Never pass a steady time to time.Since, time.Until or context.WithDeadline, which compare it with the wall clock.
package clock

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// minStep is the smallest change of the wall clock that ToWall follows. It hides measurement noise and slow drift.
	minStep = time.Second
	// A sample of both sources is repeated, at most maxSampleCount times, if it takes longer than maxSampleDuration.
	maxSampleDuration = time.Millisecond
	maxSampleCount    = 8
)

// Sources are the two clocks that a Clock combines.
type Sources struct {
	ReadWall func() time.Time
	// ReadMonotonic returns the time since an arbitrary, fixed origin.
	ReadMonotonic func() time.Duration
}

// Clock is a steady clock. It is safe for concurrent use.
type Clock struct {
	sources Sources
	// getAnchor returns the steady time at the origin of Sources.ReadMonotonic. The time is valid even with an error.
	getAnchor func() (time.Time, error)
	// wallOffset is the time.Duration by which the wall clock is ahead.
	wallOffset atomic.Int64
}

// Open returns the clock that all processes with the same runDir share for the current boot. It performs no I/O: the first
// use of the clock reads the anchor from runDir, or stores it there.
func Open(runDir string) *Clock {
	return openWithSources(runDir, Sources{ReadWall: time.Now, ReadMonotonic: readKernelClock})
}

func openWithSources(runDir string, sources Sources) *Clock {
	return &Clock{sources: sources, getAnchor: sync.OnceValues(func() (time.Time, error) {
		return shareAnchor(runDir, sources.measureAnchor())
	})}
}

// New returns a clock on sources that is anchored now, and is shared with no other process.
func New(sources Sources) *Clock {
	anchor := sources.measureAnchor()
	return &Clock{sources: sources, getAnchor: func() (time.Time, error) { return anchor, nil }}
}

// NewLocal is New on the clocks of package time. Inside a testing/synctest bubble it follows the fake time.
func NewLocal() *Clock {
	origin := time.Now()
	return New(Sources{ReadWall: time.Now, ReadMonotonic: func() time.Duration { return time.Since(origin) }})
}

// LoadAnchor returns an error if the anchor can be neither read nor stored. The clock then still works, but disagrees with
// a process that starts after a step of the wall clock.
func (c *Clock) LoadAnchor() error {
	_, err := c.getAnchor()
	return err
}

// Now returns the steady time. It has no monotonic reading.
func (c *Clock) Now() time.Time {
	anchor, _ := c.getAnchor()
	return anchor.Add(c.sources.ReadMonotonic())
}

// Since returns the time that has elapsed since the steady time t.
func (c *Clock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// Until returns the time that remains until the steady time t.
func (c *Clock) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }

// WithDeadline is context.WithDeadline for a steady deadline.
func (c *Clock) WithDeadline(ctx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, c.Until(deadline))
}

// ToWall converts the steady time t to the wall clock as it is set now. It returns t until the wall clock is stepped, and
// the same result for the same t between two steps. The zero time stays zero.
func (c *Clock) ToWall(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	anchor, _ := c.getAnchor()
	measured := c.sources.measureAnchor().Sub(anchor)
	offset := time.Duration(c.wallOffset.Load())
	if (measured - offset).Abs() >= minStep {
		// Rounding makes separate processes agree, and restores the identity when a step is reverted.
		offset = measured.Round(minStep)
		c.wallOffset.Store(int64(offset))
	}
	return t.Add(offset)
}

// measureAnchor returns what the wall clock, as it is set now, showed at the origin of the monotonic clock.
func (s Sources) measureAnchor() time.Time {
	for sampleCount := 1; ; sampleCount++ {
		before := s.ReadMonotonic()
		wall := s.ReadWall()
		after := s.ReadMonotonic()
		if after-before <= maxSampleDuration || sampleCount == maxSampleCount {
			return wall.Round(0).Add(-after)
		}
	}
}
