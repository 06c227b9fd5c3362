package consul

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"berth/internal/api/consulkv"
	"berth/internal/fleet"
	"berth/test/testutil/consulnode"
)

// BenchmarkRollout updates 1,000 nodes, 100 at a time, through one real server. Their pods are proven immediately.
func BenchmarkRollout(b *testing.B) {
	const count = 1000
	// All nodes connect from one address, so raise the per-client connection limit.
	store := consulnode.NewStore(b, "limits { http_max_conns_per_client = 10000 }")
	for i := range count {
		store.Put(fmt.Sprintf("intent/n%d/web", i), "v0")
		consulnode.StartAgent(b, store.Config(), fmt.Sprintf("n%d", i))
		store.WaitForSubstring(fmt.Sprintf("health/web/n%d", i), "passing")
	}
	var calls atomic.Int64
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: store.Address})
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	countingServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		proxy.ServeHTTP(w, r)
	}))
	defer countingServer.Close()

	for round := 1; b.Loop(); round++ {
		target := newWebTarget(fmt.Sprint("v", round))
		result, err := runRollout(b, consulkv.Config{Address: countingServer.URL}, nil, target, func(o *fleet.Options) { o.MaxUnavailable = 100 })
		if err != nil || result.Done != count {
			b.Fatalf("%+v, %v", result, err)
		}
	}
	b.ReportMetric(float64(calls.Load())/float64(b.N), "calls/op")
}
