package run

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/spf13/pflag"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/pod"
)

// Docker's defaults of a health check.
const (
	defaultHealthInterval = 30 * time.Second
	defaultHealthTimeout  = 30 * time.Second
	defaultHealthRetries  = 3
)

type healthFlags struct {
	command                        string
	interval, timeout, startPeriod time.Duration
	retries                        int
}

func (f *healthFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.command, "health-cmd", "", "the shell `COMMAND` that tests readiness")
	flags.DurationVar(&f.interval, "health-interval", 0, "the time between checks (default 30s)")
	flags.DurationVar(&f.timeout, "health-timeout", 0, "the time limit of one check (default 30s)")
	flags.IntVar(&f.retries, "health-retries", 0, "the `COUNT` of consecutive failures that ends readiness (default 3)")
	flags.DurationVar(&f.startPeriod, "health-start-period", 0, "time that is added to the 5m in which the container must become ready")
}

// applyTo adds a readiness probe, which like Docker's health check never restarts the container.
func (f *healthFlags) applyTo(b *podBuilder) error {
	switch {
	case *f == healthFlags{}:
		return nil
	case f.command == "":
		return errors.New("the other --health-* flags need --health-cmd; the image's HEALTHCHECK runs with the image's own settings")
	case min(f.interval, f.timeout, f.startPeriod) < 0 || f.retries < 0:
		return errors.New("a --health-* value cannot be negative")
	}
	roundUpToSeconds := func(duration time.Duration) int { return int(math.Ceil(duration.Seconds())) }
	b.container.ReadinessProbe = &probe{
		Exec:             execAction{Command: []text{"/bin/sh", "-c", b.escapeReferences(f.command)}},
		PeriodSeconds:    roundUpToSeconds(cmp.Or(f.interval, defaultHealthInterval)),
		TimeoutSeconds:   roundUpToSeconds(cmp.Or(f.timeout, defaultHealthTimeout)),
		FailureThreshold: cmp.Or(f.retries, defaultHealthRetries),
	}
	if _, isSet := b.metadata.Annotations[podfield.AnnotationReadyDeadline]; f.startPeriod > 0 && !isSet {
		b.metadata.Annotations[podfield.AnnotationReadyDeadline] = text(podfield.FormatDuration(pod.DefaultReadyDeadline + f.startPeriod))
	}
	return nil
}
