package client

import (
	"sync"
	"time"
)

const (
	// stallTimeout is how long a ping may be unanswered before the supervisor counts as stalled.
	stallTimeout = 2 * time.Second
	// pingInterval is how often the supervisor is pinged while a request is outstanding, and how long a message proves that
	// it responds.
	pingInterval = 500 * time.Millisecond
	// slowPingThreshold is the round-trip time above which the supervisor, and not the pod, explains a request's timeout.
	slowPingThreshold = 250 * time.Millisecond
)

// stallMonitor detects a supervisor that is connected and does not respond. It pings only on demand. An outstanding request
// alone proves nothing, because a removal or an exec can take long.
type stallMonitor struct {
	// sendPing returns when the supervisor has answered or the connection has closed.
	sendPing func()
	onChange func()
	onHang   func()

	mu             sync.Mutex
	lastMessageAt  time.Time
	lastSlowPingAt time.Time
	stalled        bool
	// pingSettled is nil unless a ping is outstanding. It is closed at the answer or after stallTimeout, whichever is first.
	pingSettled chan struct{}
}

func (m *stallMonitor) recordMessage() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastMessageAt = time.Now()
}

// isStalled reports whether a ping has been unanswered for stallTimeout. Without a recent message it waits for a ping.
func (m *stallMonitor) isStalled() bool {
	m.mu.Lock()
	hasRecentMessage := time.Since(m.lastMessageAt) < pingInterval
	m.mu.Unlock()
	if !hasRecentMessage {
		<-m.startPing()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stalled
}

// wasSlowSince waits for a ping, and reports whether that one, or any other since start, was slow or unanswered.
func (m *stallMonitor) wasSlowSince(start time.Time) bool {
	<-m.startPing()
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stalled || m.lastSlowPingAt.After(start)
}

// startPing sends a ping unless one is outstanding, and returns pingSettled.
func (m *stallMonitor) startPing() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pingSettled == nil {
		m.pingSettled = make(chan struct{})
		go m.runPing(m.pingSettled)
	}
	return m.pingSettled
}

func (m *stallMonitor) runPing(settled chan<- struct{}) {
	sentAt := time.Now()
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		m.sendPing()
	}()
	select {
	case <-answered:
		m.finishPing(sentAt)
		close(settled)
	case <-time.After(stallTimeout):
		m.markStalled()
		close(settled)
		m.onChange()
		for timeout := HangTimeout - stallTimeout; waitInSteps(answered, timeout); timeout = HangTimeout {
			m.onHang()
		}
		m.finishPing(sentAt)
		m.onChange()
	}
}

func (m *stallMonitor) markStalled() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stalled = true
}

func (m *stallMonitor) finishPing(sentAt time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stalled = false
	m.pingSettled = nil
	if time.Since(sentAt) > slowPingThreshold {
		m.lastSlowPingAt = time.Now()
	}
}
