//go:build linux

// Package faults verifies that running pods and their data survive kills, freezes, full disks, damaged state files and
// outages of dependencies.
package faults

import (
	"context"
	"flag"
	"fmt"
	"testing"
	"time"

	"berth/test/testutil/vm"
)

var (
	faultCount  = flag.Int("faults", 40, "the number of faults that TestSoak injects")
	seed        = flag.Uint64("seed", 1, "the seed of TestSoak")
	updateCount = flag.Int("updates", 120, "the number of updates in TestUpdates_NoResourceGrowth")
)

func TestMain(m *testing.M) { vm.Main(m) }

// monitorResponses polls url until stop is called. stop fails the test if any request failed or its body differed from
// expected.
func monitorResponses(t testing.TB, url, expected string) (stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	result := make(chan error, 1)
	go func() {
		for requestCount := 0; requestCount == 0 || ctx.Err() == nil; requestCount++ {
			if got, err := vm.HTTPGet(url); err != nil || got != expected {
				result <- fmt.Errorf("request %d: got %q, %w", requestCount, got, err)
				return
			}
			time.Sleep(10 * time.Millisecond)
		}
		result <- nil
	}()
	return func() {
		t.Helper()
		cancel()
		if err := <-result; err != nil {
			t.Errorf("%s was interrupted: %v", url, err)
		}
	}
}
