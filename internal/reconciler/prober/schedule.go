package prober

import (
	"time"

	"berth/internal/pod"
)

// pollInterval defines the interval between fast-polling attempts as the elapsed time divided by divisor, and at least
// minimum. The detection latency is therefore a fixed fraction of the startup time, and the number of attempts is
// logarithmic in it.
type pollInterval struct {
	minimum time.Duration
	divisor time.Duration
}

func selectPollInterval(action pod.Action) pollInterval {
	if len(action.Exec) > 0 { // each attempt starts a process
		return pollInterval{minimum: 25 * time.Millisecond, divisor: 4}
	}
	return pollInterval{minimum: 3 * time.Millisecond, divisor: 20}
}

// schedule determines the time of a probe's attempts, and which of them count toward its thresholds.
type schedule interface {
	getNextAttemptAt() time.Time
	// recordAttempt schedules the next attempt, and reports whether the one from startedAt to finishedAt counts.
	recordAttempt(startedAt, finishedAt time.Time, succeeded bool) (isCounted bool)
}

// probeSchedule is the schedule of a startup, readiness or liveness probe.
type probeSchedule struct {
	period       time.Duration
	pollInterval pollInterval
	fastPolling  bool
	// startAt is the end of the initial delay.
	startAt       time.Time
	nextAttemptAt time.Time
	// nextPeriodAt is the time of the next attempt that counts even if it fails.
	nextPeriodAt time.Time
}

func newProbeSchedule(spec *pod.Probe, processStartedAt, now time.Time, fastPolling bool) *probeSchedule {
	// The upper bound applies to a start time that a supervisor of an earlier release took from the wall clock.
	delay := max(0, min(spec.InitialDelay, spec.InitialDelay-now.Sub(processStartedAt)))
	s := &probeSchedule{period: spec.Period, pollInterval: selectPollInterval(spec.Action), fastPolling: fastPolling, startAt: now.Add(delay)}
	// Deferring the first counted failure gives a startup probe FailureThreshold full periods, and prevents a failure at
	// the instant of the launch.
	s.nextPeriodAt = s.startAt
	if fastPolling || delay == 0 {
		s.nextPeriodAt = s.startAt.Add(s.period)
	}
	s.nextAttemptAt = s.nextPeriodAt
	if fastPolling {
		s.nextAttemptAt = s.startAt
	}
	return s
}

func (s *probeSchedule) getNextAttemptAt() time.Time { return s.nextAttemptAt }

func (s *probeSchedule) recordAttempt(startedAt, finishedAt time.Time, succeeded bool) bool {
	isCounted := succeeded || !startedAt.Before(s.nextPeriodAt)
	if isCounted {
		s.nextPeriodAt = startedAt.Add(s.period)
	}
	s.fastPolling = s.fastPolling && !succeeded
	s.nextAttemptAt = s.nextPeriodAt
	nextPollAt := finishedAt.Add(max(s.pollInterval.minimum, finishedAt.Sub(s.startAt)/s.pollInterval.divisor))
	if s.fastPolling && nextPollAt.Before(s.nextPeriodAt) {
		s.nextAttemptAt = nextPollAt
	}
	return isCounted
}
