package metadata

import (
	"context"
	"net/http"
	"strings"
	"time"

	"berth/internal/platform/retry"
	"berth/internal/platform/syncutil"
)

// Compute Engine powers a VM off this long after it has begun to shut the VM down.
const (
	ShutdownLimit           = 120 * time.Second
	PreemptionShutdownLimit = 30 * time.Second
)

// WaitForPreemption long-polls until Compute Engine gives notice that it preempts the VM. It retries a failed read, and returns
// only ErrNoServer or the error of ctx.
func (c *Client) WaitForPreemption(ctx context.Context) error {
	if !c.IsAvailable() {
		return ErrNoServer
	}
	backoff := retry.NewJitteredBackoff(initialRetryInterval, maxRetryInterval)
	for lastETag := ""; ; {
		start := time.Now()
		parameters, timeout := buildLongPoll(lastETag)
		body, etag, err := c.sendRequest(ctx, timeout, http.MethodGet, "instance/preempted?alt=text"+parameters, nil)
		var delay time.Duration
		switch {
		case err != nil:
			delay = backoff.Next()
		case strings.EqualFold(strings.TrimSpace(string(body)), "TRUE"):
			return nil
		case etag == lastETag:
			delay = minIdlePollInterval - time.Since(start)
		}
		lastETag = etag
		if !syncutil.Sleep(ctx, delay) {
			return ctx.Err()
		}
	}
}
