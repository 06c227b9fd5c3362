package metadata

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

// StatusAttribute is the guest attribute that holds the status document.
const StatusAttribute = "berth/status"

const (
	// A VM may make 10 guest attribute queries per minute and 3 per second, and Google's agents use some of them.
	// writeBurst plus three refills allows at most 6 writes per minute.
	writeBurst    = 3
	writeInterval = 15500 * time.Millisecond
	minWriteGap   = 500 * time.Millisecond
	// flushWriteInterval limits the additional writes that a Flush gets when the bucket is empty, as at a shutdown.
	flushWriteInterval = 31 * time.Second
	// debounceDelay coalesces the changes of a fast deploy into one write.
	debounceDelay = 200 * time.Millisecond
	// refreshInterval is how often an unchanged report is written again.
	refreshInterval = 5 * time.Minute
	// retryInterval is the minimum delay after a failed write.
	retryInterval = time.Second
	// disabledRetryInterval is the delay between writes while guest attributes are disabled. A change of an organization
	// policy can enable them without any change in metadata.
	disabledRetryInterval = time.Minute
)

// Publisher keeps StatusAttribute up to date. It writes at most 6 times in any minute, and twice more
// for a Flush. Each write contains the latest
// status of all pods, so no pod can starve another.
type Publisher struct {
	client         *Client
	log            *slog.Logger
	track          func(write func() error) error
	changed        syncutil.Notifier
	flushRequested syncutil.Notifier

	mu sync.Mutex
	// flushed is closed once a report built after its creation has been handled. It is nil while no Flush is waiting.
	flushed chan struct{}

	// Only Run accesses the remaining fields.
	bucket        *rate.Limiter
	delivered     fingerprint
	lastAttemptAt time.Time
	lastErr       error
	flushBucket   *rate.Limiter
}

// NewPublisher returns a Publisher that is inactive until Run is called. Each write is wrapped in track, for metrics.
func NewPublisher(client *Client, log *slog.Logger, track func(write func() error) error) *Publisher {
	return &Publisher{
		client:         client,
		log:            log,
		track:          track,
		changed:        syncutil.NewNotifier(),
		flushRequested: syncutil.NewNotifier(),
		flushBucket:    rate.NewLimiter(rate.Every(flushWriteInterval), 1),
		bucket:         rate.NewLimiter(rate.Every(writeInterval), writeBurst),
	}
}

// Notify signals that the report may have changed. It never blocks.
func (p *Publisher) Notify() { p.changed.Notify() }

// Flush blocks until Run has published a report at least as new as the call, or has found that guest attributes are
// disabled. It returns ctx.Err() if ctx is done first.
func (p *Publisher) Flush(ctx context.Context) error {
	if !p.client.IsAvailable() {
		return nil
	}
	p.mu.Lock()
	if p.flushed == nil {
		p.flushed = make(chan struct{})
	}
	flushed := p.flushed
	p.mu.Unlock()
	p.Notify()
	p.flushRequested.Notify()
	select {
	case <-flushed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Run publishes the result of buildReport until ctx is done. It detects that guest attributes were enabled immediately if
// the same Client is running Watch, and otherwise within disabledRetryInterval.
func (p *Publisher) Run(ctx context.Context, buildReport func() pod.Report) {
	if !p.client.IsAvailable() {
		return
	}
	var flushes []chan struct{}
	for syncutil.Sleep(ctx, debounceDelay) {
		p.mu.Lock()
		if p.flushed != nil {
			flushes = append(flushes, p.flushed)
			p.flushed = nil
		}
		p.mu.Unlock()

		upToDate, delay := p.publishIfDue(ctx, buildReport(), len(flushes) > 0)
		if !upToDate {
			p.waitForRetry(ctx, delay)
			continue
		}
		for _, flushed := range flushes {
			close(flushed)
		}
		flushes = nil
		select {
		case <-p.client.guestAttributesChanged:
			if p.isDisabled() {
				p.lastAttemptAt = time.Time{}
			}
		case <-p.changed:
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
}

// waitForRetry waits for delay. A Flush ends the wait for a token, but not the wait after a failed write.
func (p *Publisher) waitForRetry(ctx context.Context, delay time.Duration) {
	flushRequested := p.flushRequested
	if p.lastErr != nil && delay <= retryInterval {
		flushRequested = nil
	}
	select {
	case <-time.After(delay):
	case <-flushRequested:
	case <-ctx.Done():
	}
}

// publishIfDue writes report if it has changed or needs a refresh, and the rate limit allows. upToDate is false if a write
// is still required. delay is the time until the next call is due.
func (p *Publisher) publishIfDue(ctx context.Context, report pod.Report, isFlush bool) (upToDate bool, delay time.Duration) {
	current := computeFingerprint(report)
	elapsed := time.Since(p.lastAttemptAt)
	if p.isDisabled() && elapsed < disabledRetryInterval {
		return true, disabledRetryInterval - elapsed
	}
	if p.lastErr == nil && elapsed < refreshInterval && current.stateHash == p.delivered.stateHash {
		if current.downloadedBytes == p.delivered.downloadedBytes {
			return true, refreshInterval - elapsed
		}
		// Pull progress is written only when the bucket is full, which reserves tokens for the pull's result.
		if refillDelay := p.computeTokenDelay(writeBurst); refillDelay > 0 {
			return true, refillDelay
		}
	}
	if elapsed < minWriteGap {
		return false, minWriteGap - elapsed
	}
	if hasToken := p.bucket.Allow() || isFlush && p.flushBucket.Allow(); !hasToken {
		return false, p.computeTokenDelay(1)
	}

	wasDisabled := p.isDisabled()
	wasSucceeding := p.lastErr == nil
	err := p.track(func() error { return p.writeReport(ctx, report) })
	p.lastAttemptAt = time.Now()
	switch {
	case p.isDisabled():
		if !wasDisabled {
			p.log.Info("status is not published because guest attributes are off; set " + KeyGuestAttributes + "=TRUE to read it remotely")
		}
		return true, disabledRetryInterval
	case err == nil:
		p.delivered = current
		return true, refreshInterval
	case wasSucceeding && ctx.Err() == nil:
		p.log.Warn("publishing status failed and will be retried", "error", err)
	}
	return false, retryInterval
}

// writeReport makes one write and stores its result in lastErr. It returns nil if guest attributes are disabled, which is
// their default and not a module failure.
func (p *Publisher) writeReport(ctx context.Context, report pod.Report) error {
	body := bytes.NewReader(encodeWithinLimit(report, MaxValueBytes))
	_, _, p.lastErr = p.client.sendRequest(ctx, requestTimeout, http.MethodPut, "instance/guest-attributes/"+StatusAttribute, body)
	if p.isDisabled() {
		return nil
	}
	return p.lastErr
}

// isDisabled reports whether the last write failed because guest attributes are disabled.
func (p *Publisher) isDisabled() bool { return errors.Is(p.lastErr, statusError(http.StatusForbidden)) }

// computeTokenDelay returns the time until the bucket has tokenCount tokens. It is zero or negative if it has them now.
func (p *Publisher) computeTokenDelay(tokenCount float64) time.Duration {
	return time.Duration((tokenCount - p.bucket.Tokens()) * float64(writeInterval))
}
