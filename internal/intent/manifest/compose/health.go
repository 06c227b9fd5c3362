package compose

import (
	"cmp"
	"math"
	"reflect"
	"time"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

const (
	testNone  = "NONE"
	testExec  = "CMD"
	testShell = "CMD-SHELL"

	// Docker's defaults and minimum.
	defaultCheckInterval = 30 * time.Second
	defaultCheckRetries  = 3
	minCheckDuration     = time.Millisecond

	// maxRetryPeriod limits the time that the retries of a health check add to the ready deadline.
	maxRetryPeriod = time.Hour
)

func (s *service) parseHealthCheck() {
	object := parseObject(s.fields.Get("healthcheck"), healthCheckSchema)
	check := pod.HealthCheck{
		Test:          parseHealthTest(object.Get("test")),
		Interval:      parseCheckDuration(object.Get("interval")),
		Timeout:       parseCheckDuration(object.Get("timeout")),
		StartPeriod:   parseCheckDuration(object.Get("start_period")),
		StartInterval: parseCheckDuration(object.Get("start_interval")),
		Retries:       int(object.Get("retries").Int(0, math.MaxInt32)),
	}
	if object.Get("disable").Bool() || isCheckDisabled(&check) {
		check = pod.HealthCheck{Test: []string{testNone}}
	}
	if !reflect.ValueOf(check).IsZero() {
		s.main.HealthCheck = &check
	}
	// A service must not fail its deadline while Docker would still call it starting.
	retryPeriod := cmp.Or(check.Interval, defaultCheckInterval).Seconds() * float64(cmp.Or(check.Retries, defaultCheckRetries))
	startingPeriod := check.StartPeriod + time.Duration(min(retryPeriod, maxRetryPeriod.Seconds()))*time.Second
	s.spec.Policy.ReadyDeadline = max(s.spec.Policy.ReadyDeadline, startingPeriod)
}

func isCheckDisabled(check *pod.HealthCheck) bool {
	return check != nil && len(check.Test) > 0 && check.Test[0] == testNone
}

func parseHealthTest(value yamlnode.Value) []string {
	if value.IsEmpty() {
		return nil
	}
	if !value.IsList() {
		return []string{testShell, parseSecretCapableText(value)}
	}
	test := parseCommand(value)
	if test[0] != testNone && (test[0] != testExec && test[0] != testShell || len(test) == 1) {
		value.Errorf("must be a string, [%s, PROGRAM, ARGUMENT...], [%s, COMMAND] or [%s]", testExec, testShell, testNone)
	}
	return test
}

func parseCheckDuration(value yamlnode.Value) time.Duration {
	duration := parseDuration(value)
	if duration > 0 && duration < minCheckDuration {
		value.Errorf("must be at least %s", minCheckDuration)
	}
	return duration
}
