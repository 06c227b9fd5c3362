package nameserver

import (
	"net/netip"
	"sync"
)

// The limits on forwarded UDP queries and TCP connections that are in progress, each of which holds sockets and a buffer.
const (
	maxRequestsPerClient = 256
	maxRequests          = 2048
)

// limiter keeps one pod from using up the supervisor's memory or the name server's capacity. It is safe for concurrent use.
type limiter struct {
	mu         sync.Mutex
	counts     map[netip.Addr]int
	totalCount int
}

func newLimiter() *limiter { return &limiter{counts: map[netip.Addr]int{}} }

// tryAcquire reports whether client may start a request. If it may, the caller must call releaseRequest.
func (l *limiter) tryAcquire(client netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.totalCount >= maxRequests || l.counts[client] >= maxRequestsPerClient {
		return false
	}
	l.totalCount++
	l.counts[client]++
	return true
}

func (l *limiter) releaseRequest(client netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.totalCount--
	l.counts[client]--
	if l.counts[client] == 0 {
		delete(l.counts, client)
	}
}
