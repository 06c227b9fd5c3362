package prober

import (
	"cmp"
	"time"

	"berth/internal/pod"
)

const (
	// defaultStartInterval is Docker's default for the interval between the attempts in the start period.
	defaultStartInterval = 5 * time.Second
	// minHealthCheckPollInterval limits the load that a check, which may not even gate an update, adds to a launch.
	minHealthCheckPollInterval = 250 * time.Millisecond
)

// healthCheckSchedule is the schedule of an image's HEALTHCHECK. As in Docker, the interval begins when an attempt ends, and a
// failure within the start period does not count unless an attempt has succeeded.
//
// Unlike in Docker, the first attempt is immediate, and uncounted attempts run between the counted ones until the check has
// succeeded or has reached its retry limit.
type healthCheckSchedule struct {
	spec *pod.Probe
	// startAt is the time of the first attempt.
	startAt        time.Time
	startPeriodEnd time.Time
	nextAttemptAt  time.Time
	// nextCountedAt is the time of the next attempt that counts even if it fails.
	nextCountedAt time.Time
	// remainingFailureCount is the number of counted failures after which polling ends.
	remainingFailureCount int
}

func newHealthCheckSchedule(spec *pod.Probe, processStartedAt, now time.Time) *healthCheckSchedule {
	s := &healthCheckSchedule{spec: spec, startAt: now, nextAttemptAt: now, remainingFailureCount: spec.FailureThreshold}
	s.startPeriodEnd = now.Add(max(0, spec.StartPeriod-max(0, now.Sub(processStartedAt))))
	s.nextCountedAt = s.startPeriodEnd
	if s.startPeriodEnd.Equal(now) {
		s.nextCountedAt = now.Add(spec.Period)
	}
	return s
}

func (s *healthCheckSchedule) getNextAttemptAt() time.Time { return s.nextAttemptAt }

func (s *healthCheckSchedule) recordAttempt(startedAt, finishedAt time.Time, succeeded bool) bool {
	isCounted := succeeded || !startedAt.Before(s.nextCountedAt)
	if isCounted {
		s.nextCountedAt = finishedAt.Add(s.spec.Period)
		s.remainingFailureCount--
	}
	if succeeded {
		s.remainingFailureCount = 0
	}
	s.nextAttemptAt = s.nextCountedAt
	if nextPollAt := finishedAt.Add(s.getPollInterval(finishedAt)); s.remainingFailureCount > 0 && nextPollAt.Before(s.nextCountedAt) {
		s.nextAttemptAt = nextPollAt
	}
	return isCounted
}

// getPollInterval returns half of the elapsed time, up to a limit. The limit is the start interval within the start period. After
// it, the limit grows slowly, so that a check with a long interval gets a logarithmic number of attempts.
func (s *healthCheckSchedule) getPollInterval(now time.Time) time.Duration {
	limit := max(defaultStartInterval, now.Sub(s.startPeriodEnd)/10)
	if now.Before(s.startPeriodEnd) {
		limit = cmp.Or(s.spec.StartInterval, defaultStartInterval)
	}
	return max(minHealthCheckPollInterval, min(now.Sub(s.startAt)/2, limit))
}
