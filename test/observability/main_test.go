//go:build linux

// Package observability tests the command line, logs and metrics of a running agent.
package observability

import (
	"fmt"
	"regexp"
	"testing"

	"berth/test/testutil/vm"
)

func TestMain(m *testing.M) { vm.Main(m) }

// newScriptManifest returns a Pod that runs script in its container "sh". spec is additional entries, in YAML flow style.
func newScriptManifest(v *vm.VM, script, spec string) string {
	return v.ScriptManifest(vm.ScriptPod{Script: script, Spec: spec})
}

// buildLongRunningScript returns a script that runs script and then sleeps until SIGTERM.
func buildLongRunningScript(script string) string {
	return "trap 'echo bye; exit 0' TERM\n" + script + "\nwhile :; do sleep 1000 & wait; done"
}

const jobSpec = "restartPolicy: Never"

// checkPatterns returns an error for the first of patterns that text does not match. ^ and $ match at line boundaries.
func checkPatterns(text string, patterns ...string) error {
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			return fmt.Errorf("pattern %q not found in:\n%s", pattern, text[max(0, len(text)-4000):])
		}
	}
	return nil
}

func assertMatches(v *vm.VM, text string, patterns ...string) {
	v.T.Helper()
	if err := checkPatterns(text, patterns...); err != nil {
		v.T.Error(err)
	}
}
