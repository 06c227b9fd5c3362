package httpclient

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"berth/test/testutil"
)

func TestThrottle_SendsNoRequestBeforeRetryAfter(t *testing.T) {
	const serverDate = "Sat, 09 Jan 2027 12:00:00 GMT"
	for retryAfter, c := range map[string]struct {
		// expectedDelay is the time from the first request to the second.
		expectedDelay time.Duration
		expectedError bool
	}{
		"5":                             {5 * time.Second, false},
		"600":                           {10 * time.Minute, true},
		"4000000000":                    {maxRetryAfter, true},
		"Sat, 09 Jan 2027 12:00:20 GMT": {20 * time.Second, false},
		"Sat, 09 Jan 2027 11:00:00 GMT": {0, false},
		"soon":                          {0, false},
		"-1":                            {0, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var requestTimes []time.Time
			transport := new(Throttle).Wrap(roundTripperFunc(func(*http.Request) (*http.Response, error) {
				requestTimes = append(requestTimes, time.Now())
				response := httptest.NewRecorder()
				if len(requestTimes) == 1 {
					response.Header().Set("Retry-After", retryAfter)
					response.Header().Set("Date", serverDate)
					response.WriteHeader(http.StatusTooManyRequests)
				}
				return response.Result(), nil
			}))
			sawError := false
			for len(requestTimes) < 2 {
				response, err := transport.RoundTrip(testutil.MustGet(http.NewRequest(http.MethodGet, "https://registry.test/", nil)))
				if _, isThrottled := errors.AsType[ThrottledError](err); isThrottled {
					sawError = true
					time.Sleep(time.Second)
					continue
				}
				testutil.RequireNoError(t, err, response.Body.Close())
			}
			if delay := requestTimes[1].Sub(requestTimes[0]); delay != c.expectedDelay || sawError != c.expectedError {
				t.Errorf("Retry-After: %s: got a delay of %v and error %t, expected %+v", retryAfter, delay, sawError, c)
			}
		})
	}
}
