package httpclient

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"berth/internal/platform/syncutil"
)

const (
	// maxInlineWait is the longest Retry-After for which a request waits. A longer one fails it, so that its caller can report why.
	maxInlineWait = 30 * time.Second
	// maxRetryAfter limits how long one response can suspend the requests to a host.
	maxRetryAfter = time.Hour
	// maxThrottledAttempts limits the responses with Retry-After for one request.
	maxThrottledAttempts = 3
)

// ThrottledError indicates that a server has asked for no requests before ResumeTime.
type ThrottledError struct {
	Host       string
	StatusCode int
	ResumeTime time.Time
}

func (e ThrottledError) Error() string {
	return fmt.Sprintf("%s returned %d %s, and asked for no requests until %s",
		e.Host, e.StatusCode, http.StatusText(e.StatusCode), e.ResumeTime.UTC().Format(time.TimeOnly+" MST"))
}

// Throttle honors the Retry-After header of responses with status 429 or 503, for the requests of one identity. The zero value is
// ready to use, and is safe for concurrent use.
type Throttle struct {
	mu sync.Mutex
	// suspensions has the latest such response of each host, until a request finds that its time has passed.
	suspensions map[string]ThrottledError
}

// Wrap returns a transport that sends no request to a host before the time that the host has named. It waits for a short delay
// and then repeats the request, and returns a ThrottledError for a long one.
func (t *Throttle) Wrap(base http.RoundTripper) http.RoundTripper {
	return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		for attemptCount := 1; ; attemptCount++ {
			if err := t.waitForHost(req); err != nil {
				return failRequest(req, err)
			}
			resp, err := base.RoundTrip(req)
			if err != nil || !t.recordResponse(req.URL.Host, resp) || req.Body != nil || attemptCount == maxThrottledAttempts {
				return resp, err
			}
			resp.Body.Close()
		}
	})
}

func (t *Throttle) waitForHost(req *http.Request) error {
	t.mu.Lock()
	suspension := t.suspensions[req.URL.Host]
	delay := time.Until(suspension.ResumeTime)
	if delay <= 0 {
		delete(t.suspensions, req.URL.Host)
	}
	t.mu.Unlock()
	deadline, hasDeadline := req.Context().Deadline()
	switch {
	case delay <= 0:
	case delay > maxInlineWait || hasDeadline && deadline.Before(suspension.ResumeTime):
		return suspension
	case !syncutil.Sleep(req.Context(), delay):
		return req.Context().Err()
	}
	return nil
}

// recordResponse reports whether resp suspends the requests to host.
func (t *Throttle) recordResponse(host string, resp *http.Response) bool {
	if resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode != http.StatusServiceUnavailable {
		return false
	}
	delay, isValid := parseRetryAfter(resp.Header)
	if !isValid {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.suspensions == nil {
		t.suspensions = map[string]ThrottledError{}
	}
	t.suspensions[host] = ThrottledError{Host: host, StatusCode: resp.StatusCode, ResumeTime: time.Now().Add(delay)}
	return true
}

// parseRetryAfter accepts seconds or a date. A date is relative to the Date header, because the VM's clock may differ.
func parseRetryAfter(header http.Header) (delay time.Duration, isValid bool) {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter), true
	}
	resumeTime, err := http.ParseTime(value)
	if err != nil {
		return 0, false
	}
	serverTime, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		serverTime = time.Now()
	}
	return min(resumeTime.Sub(serverTime), maxRetryAfter), true
}
