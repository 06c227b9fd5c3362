// Package prober schedules the startup, readiness and liveness probes of containers, with the thresholds and the ordering
// of Kubernetes.
//
// Until its first success, a startup or readiness probe also runs between its periods (fast polling), so that a fast start
// is detected immediately. A failure of such an extra attempt does not count toward the threshold. A container without
// probes uses no goroutine and no timer.
//
// It also runs an image's HEALTHCHECK, with the thresholds of Docker. That result is separate from the others.
//
// A failure that the host may have caused is discarded: one during which the agent was paused, a timeout while the
// supervisor was stalled, and the failure of a startup or liveness command while the host has a fault.
// All times are on the steady clock.
package prober

import (
	"context"
	"slices"
	"sync"
	"time"

	"berth/internal/platform/clock"
	"berth/internal/pod"
	"berth/internal/supervisor/probe"
)

// TargetKey identifies one process of a container. A container restart yields a new key.
type TargetKey struct {
	Run       pod.RunID
	Container string
	Attempt   int
}

// Target is a running process and its probes.
type Target struct {
	Key TargetKey
	// StartedAt is the start time of the process. Initial delays are relative to it.
	StartedAt time.Time
	// AlreadyStarted and AlreadyReady restore the state that an earlier agent process observed.
	AlreadyStarted, AlreadyReady bool
	Startup, Readiness, Liveness *pod.Probe
	// HealthCheck is the image's HEALTHCHECK. AlreadyHealthy restores a success that an earlier agent process observed.
	HealthCheck    *pod.Probe
	AlreadyHealthy bool
	// HasHostFault, unless nil, is called after each failure of an exec action that can restart the container.
	HasHostFault func() bool
	// WasStalledSince, unless nil, is called after each timeout with the attempt's start, a reading of time.Now. It reports whether
	// the supervisor, which reads the process's output and runs exec actions, was stalled.
	WasStalledSince func(start time.Time) bool
	probe.Target
}

// State is the aggregate result of a process's probes.
type State struct {
	Started, Ready bool
	// Unhealthy is set once the startup or liveness probe reaches its failure threshold. It is never cleared.
	Unhealthy bool
	// StopGracePeriod is that of the probe that has set Unhealthy.
	StopGracePeriod time.Duration
	// FailureMessage is the latest failure of a probe that has not succeeded since. If Unhealthy is set, it is the cause.
	FailureMessage string
	// ReadySince is the latest time at which the startup or readiness probe passed after it had not, or at which the latter
	// passed after a discarded attempt. It is zero if there is no such time.
	ReadySince time.Time
	// Unconfirmed is set while the latest readiness or liveness attempt has failed or was discarded, and until an attempt has
	// confirmed Target.AlreadyReady.
	Unconfirmed bool
	HealthCheck HealthCheckState
}

// HealthCheckState is the result of an image's HEALTHCHECK. Neither Passing nor Failing is set before there is one.
type HealthCheckState struct {
	Passing, Failing bool
	// FailureMessage, PassingSince and Unconfirmed are like the corresponding fields of State.
	FailureMessage string
	PassingSince   time.Time
	Unconfirmed    bool
}

// Kind is the type of a probe.
type Kind string

// The probe kinds.
const (
	KindStartup     Kind = "startup"
	KindReadiness   Kind = "readiness"
	KindLiveness    Kind = "liveness"
	KindHealthCheck Kind = "HEALTHCHECK"
)

// formatName returns the name of the probe in a message.
func (k Kind) formatName() string {
	if k == KindHealthCheck {
		return "the image's HEALTHCHECK"
	}
	return string(k) + " probe"
}

// Result is the result of one probe attempt.
type Result struct {
	Key      TargetKey
	Kind     Kind
	Duration time.Duration
	// Failure is the application's failure, never the prober's, so it must not count as a failure of a module. Its text
	// may contain a secret.
	Failure error
}

// Callbacks are called from the probe goroutines with no lock held, and never from SetTargets. Each may be nil.
type Callbacks struct {
	// OnStateChange is called after each change of the State of one of the pod's processes.
	OnStateChange func(pod.Name)
	// OnResult is called after each attempt, except for a failure that does not count.
	OnResult func(Result)
}

// Prober runs the probes of the processes passed to SetTargets.
type Prober struct {
	clock      *clock.Clock
	pauses     *pauseDetector
	callbacks  Callbacks
	goroutines sync.WaitGroup

	mu      sync.Mutex
	workers map[pod.Name]map[TargetKey]*worker
	closed  bool
}

// New returns a Prober with no targets.
func New(steadyClock *clock.Clock, callbacks Callbacks) *Prober {
	return &Prober{
		clock: steadyClock, pauses: newPauseDetector(steadyClock), callbacks: callbacks, workers: map[pod.Name]map[TargetKey]*worker{},
	}
}

// GetResumedAt returns the end of the last pause of the agent that delayed a probe, or the zero time if there was none.
func (p *Prober) GetResumedAt() time.Time { return p.pauses.getResumedAt() }

// SetTargets replaces the targets of the named pod. An empty list removes the pod. A target whose key already exists keeps
// its state, its schedule and its original Target. SetTargets does not block, and GetState reflects it on return.
func (p *Prober) SetTargets(name pod.Name, targets []Target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	podWorkers := p.workers[name]
	for key, existing := range podWorkers {
		if !slices.ContainsFunc(targets, func(target Target) bool { return target.Key == key }) {
			existing.cancel()
			delete(podWorkers, key)
		}
	}
	if len(targets) == 0 {
		delete(p.workers, name)
		return
	}
	if podWorkers == nil {
		podWorkers = map[TargetKey]*worker{}
		p.workers[name] = podWorkers
	}
	for _, target := range targets {
		if podWorkers[target.Key] == nil {
			podWorkers[target.Key] = p.startWorker(target)
		}
	}
}

func (p *Prober) startWorker(target Target) *worker {
	ctx, cancel := context.WithCancel(context.Background())
	started := newWorker(p, target, cancel)
	if target.Startup != nil || target.Readiness != nil || target.Liveness != nil || target.HealthCheck != nil {
		p.goroutines.Go(func() { started.runProbes(ctx) })
	}
	return started
}

// GetState returns the state of the target with the given key, or the zero State if there is none.
func (p *Prober) GetState(key TargetKey) State {
	p.mu.Lock()
	defer p.mu.Unlock()
	if existing := p.workers[key.Run.Pod][key]; existing != nil {
		return existing.getState()
	}
	return State{}
}

// Close cancels all probes and waits for their goroutines. GetState keeps returning the last states.
func (p *Prober) Close() {
	p.mu.Lock()
	p.closed = true
	for _, podWorkers := range p.workers {
		for _, existing := range podWorkers {
			existing.cancel()
		}
	}
	p.mu.Unlock()
	p.goroutines.Wait()
}
