//go:build linux

// Package load generates HTTP traffic and records the outcome of every request.
package load

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"time"

	"berth/test/testutil/lan"
)

const (
	// defaultInterval leaves CPU time for the pod and the agent.
	defaultInterval = 4 * time.Millisecond
	// maxDuration and maxRequestsPerClient bound a Generator that is not stopped.
	maxDuration          = 20 * time.Minute
	maxRequestsPerClient = 600_000
	// requestTimeout is the duration after which a request counts as failed.
	requestTimeout = 10 * time.Second
)

// Client sends sequential GET requests with net/http.
type Client struct {
	Namespace lan.Namespace
	URL       string
	KeepAlive bool
	// Interval is the delay between two requests. Zero selects 4 ms.
	Interval time.Duration
	// Address, if set, is the IP:PORT to connect to instead of the host of URL.
	Address string
	// RootCAs, if not nil, verify the server's certificate.
	RootCAs *x509.CertPool
}

// NewHTTPClient returns a client that connects as c does.
func (c Client) NewHTTPClient() *http.Client {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		return c.Namespace.DialContext(ctx, network, cmp.Or(c.Address, address))
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: !c.KeepAlive, TLSClientConfig: &tls.Config{RootCAs: c.RootCAs}}
	return &http.Client{Timeout: requestTimeout, Transport: transport}
}

// NewAllClients returns four clients of a published port: on the peer and on the host, each with and without keep-alive.
func NewAllClients(peer lan.Namespace, port int) []Client {
	hostURL, loopbackURL := fmt.Sprintf("http://%s:%d/", lan.HostIP, port), fmt.Sprintf("http://127.0.0.1:%d/", port)
	return []Client{
		{Namespace: peer, URL: hostURL}, {Namespace: peer, URL: hostURL, KeepAlive: true}, {URL: loopbackURL}, {URL: hostURL, KeepAlive: true},
	}
}

func (c Client) String() string {
	origin, mode := "peer", "new connections"
	if c.Namespace == "" {
		origin = "host"
	}
	if c.KeepAlive {
		mode = "keep-alive"
	}
	return origin + ", " + mode
}

// RequestStats summarizes the outcomes of requests.
type RequestStats struct {
	Requests int
	// Responses counts the responses with status 200 by body. Every other request has an entry in Failures.
	Responses map[string]int
	Failures  []error
	// Retries counts the requests that net/http retried, as it does when the server closes a keep-alive connection before
	// it sends any part of the response.
	Retries    int
	MaxLatency time.Duration
}

// MergeStats returns the sum of allStats.
func MergeStats(allStats ...RequestStats) RequestStats {
	sum := RequestStats{Responses: map[string]int{}}
	for _, stats := range allStats {
		sum.Requests += stats.Requests
		sum.Retries += stats.Retries
		sum.MaxLatency = max(sum.MaxLatency, stats.MaxLatency)
		sum.Failures = append(sum.Failures, stats.Failures...)
		for body, n := range stats.Responses {
			sum.Responses[body] += n
		}
	}
	return sum
}

// Bodies returns the distinct response bodies in sorted order.
func (stats RequestStats) Bodies() []string { return slices.Sorted(maps.Keys(stats.Responses)) }

// Err returns an error that wraps the first 10 failures, or nil if no request failed.
func (stats RequestStats) Err() error {
	if len(stats.Failures) == 0 {
		return nil
	}
	firstFailures := stats.Failures[:min(len(stats.Failures), 10)]
	return fmt.Errorf("%d of %d requests failed:\n%w", len(stats.Failures), stats.Requests, errors.Join(firstFailures...))
}

// Generator is a set of running clients.
type Generator struct {
	cancel  context.CancelFunc
	clients sync.WaitGroup

	mu    sync.Mutex
	stats []RequestStats
}

// Start runs each client in a goroutine until Stop is called, or until it reaches maxDuration or maxRequestsPerClient.
func Start(clients ...Client) *Generator {
	ctx, stop := context.WithTimeout(context.Background(), maxDuration)
	g := &Generator{cancel: stop, stats: make([]RequestStats, len(clients))}
	for i, c := range clients {
		g.stats[i] = MergeStats()
		g.clients.Go(func() {
			client := c.NewHTTPClient()
			defer client.CloseIdleConnections()
			for requestCount := 0; requestCount < maxRequestsPerClient && ctx.Err() == nil; requestCount++ {
				g.sendRequest(client, c, &g.stats[i])
				time.Sleep(cmp.Or(c.Interval, defaultInterval))
			}
		})
	}
	return g
}

func (g *Generator) sendRequest(client *http.Client, c Client, stats *RequestStats) {
	start := time.Now()
	attempts := 0
	ctx := httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{GetConn: func(string) { attempts++ }})
	body, err := getBody(ctx, client, c.URL)
	g.mu.Lock()
	defer g.mu.Unlock()
	stats.Requests++
	stats.MaxLatency = max(stats.MaxLatency, time.Since(start))
	if attempts > 1 {
		stats.Retries++
	}
	if err != nil {
		stats.Failures = append(stats.Failures, fmt.Errorf("%s %v, after %v: %w", start.Format("15:04:05.000"), c, time.Since(start), err))
	} else {
		stats.Responses[body]++
	}
}

// Get sends one request, and returns the body of its response without surrounding white space.
func (c Client) Get(ctx context.Context) (string, error) {
	client := c.NewHTTPClient()
	defer client.CloseIdleConnections()
	return getBody(ctx, client, c.URL)
}

func getBody(ctx context.Context, client *http.Client, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return strings.TrimSpace(string(body)), err
}

// ClientStats returns a snapshot of each client's statistics.
func (g *Generator) ClientStats() []RequestStats {
	g.mu.Lock()
	defer g.mu.Unlock()
	var copies []RequestStats
	for _, stats := range g.stats {
		copies = append(copies, MergeStats(stats))
	}
	return copies
}

// CheckAllReceived returns an error unless every client has received a response with body.
func (g *Generator) CheckAllReceived(body string) error {
	for i, stats := range g.ClientStats() {
		if stats.Responses[body] == 0 {
			return errors.Join(fmt.Errorf("client %d received %q, expected %q", i, stats.Bodies(), body), stats.Err())
		}
	}
	return nil
}

// Stop stops the clients, waits for in-flight requests, and returns the merged statistics. It is idempotent.
func (g *Generator) Stop() RequestStats {
	g.cancel()
	g.clients.Wait()
	return MergeStats(g.ClientStats()...)
}
