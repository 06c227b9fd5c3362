package prober

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"berth/internal/platform/retry"
	"berth/internal/pod"
	"berth/internal/supervisor/probe"
)

// initialDiscardDelay is the delay after a discarded attempt. It doubles with each further one, up to the probe's period.
const initialDiscardDelay = 250 * time.Millisecond

// thresholdState is the threshold that a probe reached last.
type thresholdState int

const (
	stateUnknown thresholdState = iota
	statePassing
	stateFailing
)

// probeStatus is the state of one probe. Its zero value is that of a probe that has not run.
type probeStatus struct {
	state thresholdState
	// passingSince is the start of the period in which the probe has been passing and no attempt was discarded.
	passingSince time.Time
	// interrupted is set from a discarded attempt, or a restart of the agent, until the next success.
	interrupted bool
	// failureMessage is set if the last attempt that was not discarded failed.
	failureMessage string
}

func (s probeStatus) isUnconfirmed() bool { return s.interrupted || s.failureMessage != "" }

// worker runs the probes of one Target.
type worker struct {
	prober *Prober
	target Target
	cancel context.CancelFunc

	mu       sync.Mutex
	statuses map[Kind]probeStatus
}

func newWorker(prober *Prober, target Target, cancel context.CancelFunc) *worker {
	statuses := map[Kind]probeStatus{}
	if target.Startup == nil || target.AlreadyStarted || target.AlreadyReady {
		statuses[KindStartup] = probeStatus{state: statePassing}
	}
	if target.Readiness == nil || target.AlreadyReady {
		statuses[KindReadiness] = probeStatus{state: statePassing, interrupted: target.Readiness != nil}
	}
	if target.HealthCheck != nil && target.AlreadyHealthy {
		statuses[KindHealthCheck] = probeStatus{state: statePassing, interrupted: true}
	}
	return &worker{prober: prober, target: target, cancel: cancel, statuses: statuses}
}

func (w *worker) getState() State {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.getStateLocked()
}

func (w *worker) getStateLocked() State {
	startup, readiness, liveness := w.statuses[KindStartup], w.statuses[KindReadiness], w.statuses[KindLiveness]
	healthCheck := w.statuses[KindHealthCheck]
	state := State{
		Started:        startup.state == statePassing,
		Unhealthy:      startup.state == stateFailing || liveness.state == stateFailing,
		FailureMessage: cmp.Or(startup.failureMessage, readiness.failureMessage, liveness.failureMessage),
		ReadySince:     cmp.Or(readiness.passingSince, startup.passingSince),
		Unconfirmed:    readiness.isUnconfirmed() || liveness.isUnconfirmed(),
		HealthCheck: HealthCheckState{
			Passing: healthCheck.state == statePassing, Failing: healthCheck.state == stateFailing,
			FailureMessage: healthCheck.failureMessage, PassingSince: healthCheck.passingSince, Unconfirmed: healthCheck.isUnconfirmed(),
		},
	}
	state.Ready = state.Started && readiness.state == statePassing && !state.Unhealthy
	if liveness.state == stateFailing {
		state.FailureMessage = liveness.failureMessage
		state.StopGracePeriod = w.target.Liveness.StopGracePeriod
	} else if startup.state == stateFailing {
		state.StopGracePeriod = w.target.Startup.StopGracePeriod
	}
	return state
}

// runProbes runs the startup probe to completion, and then the others concurrently until ctx is done.
func (w *worker) runProbes(ctx context.Context) {
	target, steadyClock := w.target, w.prober.clock
	if !w.getState().Started {
		w.runProbeLoop(ctx, KindStartup, target.Startup, newProbeSchedule(target.Startup, target.StartedAt, steadyClock.Now(), true))
	}
	now := steadyClock.Now()
	var loops sync.WaitGroup
	defer loops.Wait()
	if spec := target.Liveness; spec != nil {
		loops.Go(func() { w.runProbeLoop(ctx, KindLiveness, spec, newProbeSchedule(spec, target.StartedAt, now, false)) })
	}
	if spec := target.HealthCheck; spec != nil {
		loops.Go(func() {
			w.runProbeLoop(ctx, KindHealthCheck, spec, newHealthCheckSchedule(spec, target.StartedAt, now))
		})
	}
	if spec := target.Readiness; spec != nil {
		w.runProbeLoop(ctx, KindReadiness, spec, newProbeSchedule(spec, target.StartedAt, now, true))
	}
}

// runProbeLoop runs one probe until ctx is done or, for a startup probe, until it reaches a threshold.
func (w *worker) runProbeLoop(ctx context.Context, kind Kind, spec *pod.Probe, schedule schedule) {
	steadyClock := w.prober.clock
	discardBackoff := retry.NewBackoff(initialDiscardDelay, max(spec.Period, initialDiscardDelay))
	var counter resultCounter
	for w.prober.pauses.sleepUntil(ctx, schedule.getNextAttemptAt()); ctx.Err() == nil; {
		startedAt := steadyClock.Now()
		isDiscarded, failure := w.runAttempt(ctx, kind, spec)
		finishedAt := steadyClock.Now()
		if ctx.Err() != nil {
			return
		}
		if isDiscarded {
			w.updateStatus(kind, func(status *probeStatus) { status.interrupted = true })
			w.prober.pauses.sleepUntil(ctx, finishedAt.Add(discardBackoff.Next()))
			continue
		}
		discardBackoff.Reset()
		thresholdReached := false
		if isCounted := schedule.recordAttempt(startedAt, finishedAt, failure == nil); isCounted {
			thresholdReached = counter.addResult(spec, failure == nil)
			if onResult := w.prober.callbacks.OnResult; onResult != nil {
				onResult(Result{Key: w.target.Key, Kind: kind, Duration: finishedAt.Sub(startedAt), Failure: failure})
			}
		}
		w.updateStatus(kind, func(status *probeStatus) { status.applyResult(kind, failure, thresholdReached, finishedAt) })
		if kind == KindStartup && thresholdReached {
			return
		}
		w.prober.pauses.sleepUntil(ctx, schedule.getNextAttemptAt())
	}
}

// runAttempt runs the action of spec once. isDiscarded is set for a failure that the host may have caused.
func (w *worker) runAttempt(ctx context.Context, kind Kind, spec *pod.Probe) (isDiscarded bool, failure error) {
	start := time.Now()
	wasPaused := w.prober.pauses.runMonitored(spec.Timeout, func() {
		attemptCtx, cancel := context.WithTimeout(ctx, spec.Timeout)
		defer cancel()
		failure = probe.RunAction(attemptCtx, spec.Action, w.target.Target)
	})
	if failure == nil || ctx.Err() != nil {
		return false, failure
	}
	if wasPaused || errors.Is(failure, probe.ErrNotRun) {
		return true, failure
	}
	if errors.Is(failure, probe.ErrTimedOut) && w.target.WasStalledSince != nil && w.target.WasStalledSince(start) {
		return true, failure
	}
	// A command may need to write to the disk. A restart would not help, but a container that is not ready must get no traffic.
	canRestart := kind == KindStartup || kind == KindLiveness
	return canRestart && len(spec.Action.Exec) > 0 && w.target.HasHostFault != nil && w.target.HasHostFault(), failure
}

// updateStatus applies update to the status of one probe, and reports a change of the State. It cancels all probes of an unhealthy
// process, whose state is then final.
func (w *worker) updateStatus(kind Kind, update func(*probeStatus)) {
	w.mu.Lock()
	previous := w.getStateLocked()
	if !previous.Unhealthy {
		status := w.statuses[kind]
		update(&status)
		w.statuses[kind] = status
	}
	current := w.getStateLocked()
	w.mu.Unlock()
	if current.Unhealthy {
		w.cancel()
	}
	if onStateChange := w.prober.callbacks.OnStateChange; current != previous && onStateChange != nil {
		onStateChange(w.target.Key.Run.Pod)
	}
}

// applyResult updates s with the result of an attempt that ended at finishedAt.
func (s *probeStatus) applyResult(kind Kind, failure error, thresholdReached bool, finishedAt time.Time) {
	if failure != nil {
		s.failureMessage = fmt.Sprintf("%s: %v", kind.formatName(), failure)
		if thresholdReached {
			s.state = stateFailing
		}
		return
	}
	if thresholdReached && s.state != statePassing || s.interrupted {
		s.passingSince = finishedAt
	}
	if thresholdReached {
		s.state = statePassing
	}
	s.interrupted = false
	s.failureMessage = ""
}

// resultCounter counts consecutive results of one probe.
type resultCounter struct{ successCount, failureCount int }

// addResult counts one result, and reports whether the count has reached the corresponding threshold of spec.
func (c *resultCounter) addResult(spec *pod.Probe, succeeded bool) bool {
	if succeeded {
		c.successCount++
		c.failureCount = 0
		return c.successCount >= spec.SuccessThreshold
	}
	c.failureCount++
	c.successCount = 0
	return c.failureCount >= spec.FailureThreshold
}
