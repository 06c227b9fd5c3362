package metrics

import (
	"context"
	"sync/atomic"
	"time"

	"berth/internal/api/control"
	"berth/internal/api/usageapi"
)

const (
	// The pause after a walk is at least minWalkPause, and walkPauseFactor times the walk's duration.
	minWalkPause    = 5 * time.Minute
	walkPauseFactor = 100
)

// diskCache holds the last disk report. A scrape requests a walk in the background, so none happens while nobody scrapes.
type diskCache struct {
	source       control.UsageBackend
	report       atomic.Pointer[usageapi.DiskReport]
	walkRequests chan struct{}
	// firstWalkDone is closed when report has been set.
	firstWalkDone chan struct{}
}

func newDiskCache(source control.UsageBackend) *diskCache {
	return &diskCache{source: source, walkRequests: make(chan struct{}, 1), firstWalkDone: make(chan struct{})}
}

// getReport requests a walk and returns the last report. If there is none, it waits until ctx is done, and may return nil.
func (c *diskCache) getReport(ctx context.Context) *usageapi.DiskReport {
	select {
	case c.walkRequests <- struct{}{}:
	default:
	}
	select {
	case <-c.firstWalkDone:
	case <-ctx.Done():
	}
	return c.report.Load()
}

// serveWalks measures the disk on request until ctx is done. It ignores the requests that arrive in the pause after a walk.
func (c *diskCache) serveWalks(ctx context.Context) error {
	var pauseEnd time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-c.walkRequests:
		}
		startTime := time.Now()
		if startTime.Before(pauseEnd) {
			continue
		}
		report, err := c.source.MeasureDisk(ctx, "")
		if err != nil {
			return err
		}
		if c.report.Swap(&report) == nil {
			close(c.firstWalkDone)
		}
		pauseEnd = time.Now().Add(max(minWalkPause, walkPauseFactor*time.Since(startTime)))
	}
}
