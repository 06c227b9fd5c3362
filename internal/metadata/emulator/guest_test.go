package emulator

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestGuestAttributes_RateLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g guestAttributes
		for i, step := range []struct {
			after    time.Duration
			expected int
		}{{0, 3}, {time.Second, 3}, {time.Second, 3}, {time.Second, 1}, {56 * time.Second, 0}, {time.Second, 3}} {
			time.Sleep(step.after)
			admitted := 0
			for range 20 {
				if g.allowQuery() {
					admitted++
				}
			}
			if admitted != step.expected {
				t.Errorf("step %d: expected %d allowed queries, got %d", i, step.expected, admitted)
			}
		}
	})
}
