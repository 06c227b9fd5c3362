package image

import (
	"testing"
	"time"

	"berth/test/testutil"
)

func TestParseHealthCheckStartInterval(t *testing.T) {
	for config, expected := range map[string]time.Duration{
		`{"config":{"Healthcheck":{"StartInterval":2000000000}}}`: 2 * time.Second,
		`{"config":{"Healthcheck":{"StartInterval":"2s"}}}`:       0,
		`{"config":{"Healthcheck":null}}`:                         0,
	} {
		testutil.AssertEqual(t, config, parseHealthCheckStartInterval([]byte(config)), expected)
	}
}
