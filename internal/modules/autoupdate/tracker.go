package autoupdate

import (
	"reflect"
	"time"
)

const (
	// A refresh that deployed nothing is repeated after initialRetryIntervals intervals. Each further delay is
	// retryDelayFactor times longer, up to maxRetryDelay.
	initialRetryIntervals = 2
	retryDelayFactor      = 4
	maxRetryDelay         = 6 * time.Hour
)

// action is what the result of a check requires for one pod.
type action int

const (
	actionNone action = iota
	// actionRefresh follows a digest that is new to the pod.
	actionRefresh
	// actionRetry follows a digest for which an earlier refresh deployed nothing.
	actionRetry
)

// tracker decides when one pod is refreshed. Its zero value is ready to use.
type tracker struct {
	target *target
	// digests has the latest digest of each reference that has been checked since target last changed.
	digests map[string]string
	// retryDelay is zero unless a refresh has been requested for digests. retryAt is when it may be repeated.
	retryDelay time.Duration
	retryAt    time.Time
}

// recordDigest records that reference, one of those of followed, resolved to digest at now.
func (t *tracker) recordDigest(followed *target, reference, digest string, now time.Time) action {
	if !reflect.DeepEqual(t.target, followed) {
		*t = tracker{target: followed, digests: map[string]string{}}
	}
	previousDigest, wasChecked := t.digests[reference]
	t.digests[reference] = digest
	hasMoved := previousDigest != digest
	if !wasChecked {
		hasMoved = !followed.isKnown(map[string]string{reference: digest})
	}

	switch {
	case followed.isKnown(t.digests):
		t.retryDelay = 0
		return actionNone
	case hasMoved || t.retryDelay == 0:
		t.scheduleRetry(now, initialRetryIntervals*followed.interval)
		return actionRefresh
	case now.Before(t.retryAt):
		return actionNone
	}
	t.scheduleRetry(now, retryDelayFactor*t.retryDelay)
	return actionRetry
}

func (t *tracker) scheduleRetry(now time.Time, delay time.Duration) {
	t.retryDelay = min(delay, maxRetryDelay)
	t.retryAt = now.Add(t.retryDelay)
}
