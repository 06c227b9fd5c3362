package metadata

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"time"

	"berth/internal/platform/retry"
	"berth/internal/platform/syncutil"
)

// Scope is a directory of attributes.
type Scope string

// The attribute directories of the metadata server.
const (
	ScopeInstance Scope = "instance"
	ScopeProject  Scope = "project"
)

const (
	// longPollTimeout is how long the server may hold a request. It also bounds the time to detect a hung server.
	longPollTimeout      = 30 * time.Second
	initialRetryInterval = 50 * time.Millisecond
	maxRetryInterval     = 3 * time.Second
	// minIdlePollInterval is the minimum time between two polls that return no change.
	minIdlePollInterval = time.Second
)

// Watch long-polls the attributes of scope until ctx is done, and then returns nil. Its only error is ErrNoServer.
//
// It calls onSnapshot with the first valid response, with each change, and with the first valid response after a failure.
// onSnapshot must not modify the map. It calls onError for each failed attempt. Both run on the caller's goroutine.
func (c *Client) Watch(ctx context.Context, scope Scope, onSnapshot func(map[string]string), onError func(error)) error {
	if !c.IsAvailable() {
		return ErrNoServer
	}
	backoff := retry.NewJitteredBackoff(initialRetryInterval, maxRetryInterval)
	var last snapshot
	var lastFailure time.Time
	var guestAttributesSetting string
	for {
		start := time.Now()
		next, err := c.pollAttributes(ctx, scope, last)
		var delay time.Duration
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			// Reset the backoff only for a new outage. A server that serves plain reads but fails every long poll is one outage.
			if time.Since(lastFailure) > maxRetryInterval*3/2 && last.attrs != nil {
				backoff.Reset()
			}
			lastFailure = time.Now()
			onError(fmt.Errorf("read %s metadata: %w", scope, err))
			delay = backoff.Next()
		case last.attrs == nil || !maps.Equal(last.attrs, next.attrs):
			if value := next.attrs[KeyGuestAttributes]; value != guestAttributesSetting {
				guestAttributesSetting = value
				c.guestAttributesChanged.Notify()
			}
			onSnapshot(next.attrs)
		default:
			delay = minIdlePollInterval - time.Since(start)
		}
		last = next
		if !syncutil.Sleep(ctx, delay) {
			return nil
		}
	}
}

type snapshot struct {
	attrs map[string]string
	etag  string
}

// pollAttributes blocks until the attributes differ from last. If last has no ETag, it reads them immediately.
func (c *Client) pollAttributes(ctx context.Context, scope Scope, last snapshot) (snapshot, error) {
	parameters, timeout := buildLongPoll(last.etag)
	path := string(scope) + "/attributes/?recursive=true&alt=json" + parameters
	body, etag, err := c.sendRequest(ctx, timeout, http.MethodGet, path, nil)
	if err != nil {
		return snapshot{}, err
	}
	if etag != "" && etag == last.etag {
		return last, nil
	}
	next := snapshot{etag: etag}
	if json.Unmarshal(body, &next.attrs) != nil || next.attrs == nil {
		return snapshot{}, fmt.Errorf("the response (%d bytes) is not a JSON object of attributes", len(body))
	}
	return next, nil
}

// buildLongPoll returns the additional query parameters and the timeout of a read that waits until the ETag differs from
// lastETag. If lastETag is empty, the read does not wait.
func buildLongPoll(lastETag string) (parameters string, timeout time.Duration) {
	if lastETag == "" {
		return "", requestTimeout
	}
	parameters = fmt.Sprintf("&wait_for_change=true&timeout_sec=%d&last_etag=%s", longPollTimeout/time.Second, url.QueryEscape(lastETag))
	return parameters, requestTimeout + longPollTimeout
}
