package gce

import (
	"context"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"berth/internal/platform/syncutil"
)

const (
	// Each region has a quota for reads and one for writes, and so have the global methods. The client assumes 1,500 per minute
	// for each, and these limits allow at most 1,400.
	quotaRate  = 20
	quotaBurst = 200
	// waitUnits is the number of reads that operations.wait costs.
	waitUnits = 2
	// globalScope takes the place of a region for a global method.
	globalScope = "global"
	// throttleDelay is how long a throttled request suspends all requests to its quota.
	throttleDelay = 5 * time.Second
)

// quotas has a limiter for each rate quota of the Compute API. The zero value is ready to use.
type quotas struct {
	mu       sync.Mutex
	limiters map[quotaID]*quotaLimiter
}

// quotaLimiter paces the requests to one quota. When the server throttles one of them, they all back off together. If each had
// its own backoff, the frequent polls would use up every refill before a throttled request tried again.
type quotaLimiter struct {
	tokens *rate.Limiter

	mu         sync.Mutex
	resumeTime time.Time
	// throttledSince is zero unless the latest response was a throttle.
	throttledSince time.Time
}

type quotaID struct {
	region  string
	isWrite bool
}

// quotaCost is the cost of one request. The zero value is that of a request to another API, which the client does not limit.
type quotaCost struct {
	limiter *quotaLimiter
	units   int
}

func (q *quotas) getReadCost(region string) quotaCost { return q.getCost(quotaID{region: region}, 1) }

func (q *quotas) getWaitCost(region string) quotaCost {
	return q.getCost(quotaID{region: region}, waitUnits)
}

func (q *quotas) getWriteCost(region string) quotaCost {
	return q.getCost(quotaID{region: region, isWrite: true}, 1)
}

func (q *quotas) getCost(id quotaID, units int) quotaCost {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.limiters == nil {
		q.limiters = map[quotaID]*quotaLimiter{}
	}
	if q.limiters[id] == nil {
		q.limiters[id] = &quotaLimiter{tokens: rate.NewLimiter(quotaRate, quotaBurst)}
	}
	return quotaCost{limiter: q.limiters[id], units: units}
}

// sendWithinQuota calls send when the quota allows it. It repeats a throttled request until the server has throttled every
// request to the quota for retryTimeout, so a quota that other clients share delays a command and does not fail it.
func (c quotaCost) sendWithinQuota[Response any](ctx context.Context, send func() (Response, error)) (Response, error) {
	if c.limiter == nil {
		return send()
	}
	for {
		if !c.limiter.waitForUnits(ctx, c.units) {
			return *new(Response), ctx.Err()
		}
		response, err := send()
		if shouldRepeat := c.limiter.recordResponse(isThrottled(err)); !shouldRepeat {
			return response, err
		}
	}
}

// waitForUnits returns false if ctx is done first.
func (l *quotaLimiter) waitForUnits(ctx context.Context, units int) bool {
	l.mu.Lock()
	resumeTime := l.resumeTime
	l.mu.Unlock()
	if !syncutil.Sleep(ctx, time.Until(resumeTime)) {
		return false
	}
	// WaitN would fail immediately if the delay exceeded the deadline of ctx.
	reservation := l.tokens.ReserveN(time.Now(), units)
	if !syncutil.Sleep(ctx, reservation.Delay()) {
		reservation.Cancel()
		return false
	}
	return true
}

func (l *quotaLimiter) recordResponse(wasThrottled bool) (shouldRepeat bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !wasThrottled {
		l.throttledSince = time.Time{}
		return false
	}
	now := time.Now()
	if l.throttledSince.IsZero() {
		l.throttledSince = now
	}
	if !now.Before(l.resumeTime) {
		l.resumeTime = now.Add(throttleDelay)
	}
	return now.Sub(l.throttledSince) < retryTimeout
}

func getZoneRegion(zone string) string {
	region, _, _ := strings.CutLast(zone, "-")
	return region
}
