package gce

import (
	"flag"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/fleet"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
)

var (
	scaleNodes          = flag.Int("nodes", 400, "the number of VMs in TestScale")
	scaleMaxUnavailable = flag.Int("max-unavailable", 100, "the number of VMs that TestScale updates concurrently")
)

func measureLiveBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}

// TestScale runs on a simulated clock: a request takes 100 ms, an operation 2 s, and a revision 10 s to be proven.
func TestScale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{OperationDuration: 2 * time.Second})
		f.latency = 100 * time.Millisecond
		manifest := strings.Repeat("#", 2048)
		f.addWebInstances(*scaleNodes, manifest+"v1")

		baselineBytes := measureLiveBytes()
		start := time.Now()
		backend, plan, _, err := f.buildPlan(selectWebRole(), fleet.NewDeployTarget(podKey, manifest+"v2"))
		testutil.RequireNoError(t, err)
		planDuration := time.Since(start)
		// The heap includes the fake server's copies of the new manifest, so peakBytes is an upper bound.
		var peakBytes int64
		doneCount := 0
		options := fleet.Options{MaxUnavailable: *scaleMaxUnavailable, Timeout: 10 * time.Minute}
		options.OnProgress = func(event fleet.ProgressEvent) {
			if event.Outcome != fleet.OutcomeDone {
				return
			}
			doneCount++
			if doneCount%(*scaleNodes/10) == 1 {
				peakBytes = max(peakBytes, measureLiveBytes()-baselineBytes)
			}
		}
		result, err := fleet.RunRollout(t.Context(), backend, plan, options)
		testutil.RequireNoError(t, err)

		calls := f.CallCounts()
		totalCalls := 0
		for _, count := range calls {
			totalCalls += count
		}
		t.Logf("%d VMs, %d at once: planned in %v, done in %v, %d calls, %.1f MiB live\n%v", *scaleNodes, *scaleMaxUnavailable,
			planDuration.Round(time.Second), time.Since(start).Round(time.Second), totalCalls, float64(peakBytes)/(1<<20), calls)
		// Each VM costs six calls and the final read of its status. The rechecks are limited per interval, not per VM.
		maxRechecks := rechecksPerInterval * int((time.Since(start)-planDuration)/pollInterval)
		withinBudget := totalCalls <= 7**scaleNodes+maxRechecks && peakBytes <= int64(*scaleNodes)<<15
		if result.Done != *scaleNodes || calls[fakecompute.CallsThrottled] > 0 || !withinBudget {
			t.Errorf("expected every VM done, no throttling, and at most %d rechecks plus 7 calls and 32 KiB per VM; got %+v", maxRechecks, result)
		}
	})
}
