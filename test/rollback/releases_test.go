//go:build linux

package rollback

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/load"
	"berth/test/testutil/nginx"
	"berth/test/testutil/vm"
)

const (
	requestInterval = 25 * time.Millisecond
	// poolSize is the number of upstream connections that the proxy has before the update. It exceeds the number of clients.
	poolSize = 4
)

// releaseCase is one update behind the proxy.
type releaseCase struct {
	name string
	// prepare, if set, runs before the agent starts.
	prepare func(f fixture)
	// deployOld deploys a release that responds with oldBody. The default is the app with a readiness probe.
	deployOld func(f fixture)
	// runUpdate performs the update, and returns the status in which it has ended.
	runUpdate func(f fixture) pod.Status
	// pooledOnly omits the client whose requests open new upstream connections.
	pooledOnly bool
	// mayFailRequests is set where the manual does not promise an update without failed requests.
	mayFailRequests bool
}

func TestReleases(t *testing.T) {
	t.Parallel()
	badCases, goodCases := listBadCases(), listGoodCases()
	cases := slices.Concat(badCases, goodCases)
	results := make([]map[string]string, len(cases))
	t.Cleanup(func() { logResults(t, cases, results) })
	for index, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			results[index] = vm.RunIsolated(t, func() { runCase(t, c, index < len(badCases)) })
		})
	}
}

func runCase(t *testing.T, c releaseCase, isBadRelease bool) {
	f := newFixture(t)
	if c.prepare != nil {
		c.prepare(f)
	}
	f.StartAgent()
	if c.deployOld != nil {
		c.deployOld(f)
	} else {
		f.deployRelease(release{body: oldBody, minReady: "0s"})
	}
	oldStatus, err := f.GetStatus(podName)
	f.RequireNoError(err)
	traffic := f.startTraffic(c.pooledOnly)

	status := c.runUpdate(f)
	t.Attr("state", string(status.Update))
	t.Attr("reason", string(status.Reason))
	expectedUpdate, expectedBody := pod.UpdateCurrent, newBody
	if isBadRelease {
		expectedUpdate = pod.UpdateRolledBack
		expectedBody = oldBody
		testutil.AssertEqual(t, "revision", status.RevisionHash, oldStatus.RevisionHash)
		testutil.AssertEqual(t, "digest", status.Containers[0].Digest, oldStatus.Containers[0].Digest)
	}
	f.WaitForProcesses("/app -body=", 1)
	f.waitForSteadyResponses(traffic, expectedBody)
	finalStatus, err := f.GetStatus(podName)
	f.RequireNoError(err)
	testutil.AssertEqual(t, "final update state", finalStatus.Update, expectedUpdate)

	total := traffic.Stop()
	if c.mayFailRequests {
		return
	}
	if err := total.Err(); err != nil {
		t.Error(err)
	}
	if isBadRelease {
		testutil.AssertDeepEqual(t, total.Bodies(), []string{oldBody})
	}
}

// startTraffic starts the proxy and its clients. When the test ends, their totals become its attributes.
func (f fixture) startTraffic(pooledOnly bool) *load.Generator {
	f.T.Helper()
	nginx.StartProxy(f.T, podAddress)
	f.WaitForResponse(nginx.PooledURL, oldBody) // without a probe, a pod is ready before it listens
	errs := make([]error, poolSize)
	var requests sync.WaitGroup
	for index := range errs {
		requests.Go(func() { _, errs[index] = vm.HTTPGet(nginx.PooledURL + "slow/500") })
	}
	requests.Wait()
	testutil.RequireNoError(f.T, errs...)

	pooledClient := load.Client{URL: nginx.PooledURL, KeepAlive: true, Interval: requestInterval}
	clients := []load.Client{pooledClient}
	if !pooledOnly {
		clients = append(clients, pooledClient, load.Client{URL: nginx.UnpooledURL, KeepAlive: true, Interval: requestInterval})
	}
	traffic := load.Start(clients...)
	f.T.Cleanup(func() {
		total := traffic.Stop()
		f.T.Attr("requests", strconv.Itoa(total.Requests))
		f.T.Attr("failed", strconv.Itoa(len(total.Failures)))
		f.T.Attr("maxLatency", total.MaxLatency.Round(time.Millisecond).String())
	})
	f.waitForSteadyResponses(traffic, oldBody)
	return traffic
}

// waitForSteadyResponses waits until each client has received a series of responses with body, and nothing else.
func (f fixture) waitForSteadyResponses(traffic *load.Generator, body string) {
	f.T.Helper()
	const seriesLength = 10
	baseline := traffic.ClientStats()
	f.WaitUntil(func() (err error) {
		for index, stats := range traffic.ClientStats() {
			matchCount := stats.Responses[body] - baseline[index].Responses[body]
			if matchCount != stats.Requests-baseline[index].Requests {
				baseline[index] = stats
				matchCount = 0
			}
			if matchCount < seriesLength {
				err = fmt.Errorf("client %d: got %d consecutive responses %q, expected %d; all responses: %v; failed requests: %d",
					index, matchCount, body, seriesLength, stats.Responses, len(stats.Failures))
			}
		}
		return err
	})
}

// logResults prints one row for each case that has run. It prints nothing inside a sandbox, which has no results.
func logResults(t *testing.T, cases []releaseCase, results []map[string]string) {
	if !slices.ContainsFunc(results, func(result map[string]string) bool { return result != nil }) {
		return
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CASE\tSTATE\tREASON\tREQUESTS\tFAILED\tZERO REQUIRED\tMAX LATENCY")
	for index, result := range results {
		if result != nil {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%t\t%s\n", cases[index].name,
				result["state"], result["reason"], result["requests"], result["failed"], !cases[index].mayFailRequests, result["maxLatency"])
		}
	}
	testutil.RequireNoError(t, table.Flush())
	t.Log("\n" + text.String())
}
