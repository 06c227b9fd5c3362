package manager

import "time"

// ModuleMetric measures a module's setup and its later work.
type ModuleMetric struct {
	Module     *Module
	Stage      Stage
	Start, End time.Time
	Err        error
	Status     Status
	InitType   InitType

	// Reconciles counts the calls of Track. Failures counts the failed ones, and the errors of background goroutines.
	Reconciles, Failures uint64
	// LastDuration and LastErr describe the most recent call of Track.
	LastDuration time.Duration
	LastErr      error
}

// Status is how a module's setup ended.
type Status int

// The statuses.
const (
	StatusSkipped Status = iota
	StatusFailed
	StatusSucceeded
)

// String returns "skipped", "failed" or "succeeded".
func (s Status) String() string {
	switch s {
	case StatusFailed:
		return "failed"
	case StatusSucceeded:
		return "succeeded"
	default:
		return "skipped"
	}
}

// InitType reports whether a module was set up by RunBlocking or by RunConcurrent.
type InitType int

// The initialization types.
const (
	BlockingInit InitType = iota
	ConcurrentInit
)

// String returns "blocking" or "concurrent".
func (t InitType) String() string {
	if t == BlockingInit {
		return "blocking"
	}
	return "concurrent"
}

// Metrics returns a deep copy of the measurements, by ID, of every module whose setup has ended or was skipped.
func (m *Manager) Metrics() map[string]*ModuleMetric {
	m.mu.Lock()
	defer m.mu.Unlock()
	metrics := make(map[string]*ModuleMetric, len(m.entries))
	for _, e := range m.entries {
		if e.setupRecorded {
			metric := e.metric
			metric.Module = new(*e.module)
			if enabled := e.module.Enabled; enabled != nil {
				metric.Module.Enabled = new(*enabled)
			}
			metrics[e.module.ID] = &metric
		}
	}
	return metrics
}
