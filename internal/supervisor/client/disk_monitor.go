package client

import (
	"sync"
	"time"
)

// diskPollInterval is how often a disk is checked while it has a fault.
const diskPollInterval = time.Second

// diskMonitor reports changes of the disk fault. It has a timer only while there is a fault.
type diskMonitor struct {
	describeFault func() string
	onChange      func()

	mu    sync.Mutex
	fault string
	poll  *time.Timer
}

// getFault checks the disk, and calls onChange if the result differs from the previous one.
func (m *diskMonitor) getFault() string {
	m.mu.Lock()
	fault := m.describeFault()
	changed := fault != m.fault
	m.fault = fault
	m.stopPollingLocked()
	if fault != "" {
		m.poll = time.AfterFunc(diskPollInterval, func() { m.getFault() })
	}
	m.mu.Unlock()
	if changed {
		m.onChange()
	}
	return fault
}

// stopPolling stops the timer until the next getFault.
func (m *diskMonitor) stopPolling() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopPollingLocked()
}

func (m *diskMonitor) stopPollingLocked() {
	if m.poll != nil {
		m.poll.Stop()
	}
}
