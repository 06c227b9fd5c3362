package host

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/platform/apparmor"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

// The parser of these tests edits the list of profiles in a directory that stands for sysfs. The emulated VM runs the real one.
func TestSelectAppArmorProfile(t *testing.T) {
	const workingParser = `grep -q '^profile berth-default ' && echo 'berth-default (enforce)' >>"$PROFILES"`
	for name, test := range map[string]struct {
		enabled, parser                   string
		security                          pod.Security
		expected, expectedError, warnings string
	}{
		"default":          {enabled: "Y", parser: workingParser, expected: apparmor.DefaultProfile},
		"disabled":         {enabled: "N", parser: workingParser},
		"parser fails":     {enabled: "Y", parser: "echo bad syntax; exit 1", warnings: "bad syntax"},
		"privileged":       {enabled: "Y", parser: workingParser, security: pod.Security{Privileged: true}},
		"unconfined":       {enabled: "Y", parser: workingParser, security: pod.Security{AppArmorProfile: pod.AppArmorUnconfined}},
		"loaded":           {enabled: "Y", security: pod.Security{AppArmorProfile: "my (own)", Privileged: true}, expected: "my (own)"},
		"not loaded":       {enabled: "Y", security: pod.Security{AppArmorProfile: "my"}, expectedError: "is not loaded"},
		"required but off": {enabled: "N", security: pod.Security{AppArmorProfile: "my (own)"}, expectedError: "is not enabled"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			testutil.RunShell(t, dir, `mkdir -p module/apparmor/parameters kernel/security/apparmor
				echo "$1" >module/apparmor/parameters/enabled; echo 'my (own) (enforce)' >kernel/security/apparmor/profiles
				printf '#!/bin/sh\n%s\n' "$2" >apparmor_parser; chmod +x apparmor_parser`, test.enabled, test.parser)
			t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
			t.Setenv("PROFILES", filepath.Join(dir, "kernel/security/apparmor/profiles"))
			module := &Module{config: Config{Paths: layout.Layout{RunDir: dir}}, appArmor: apparmor.NewHost(dir)}
			runID := pod.RunID{Pod: "web", RunNumber: 1}
			run := &launcher.Run{BundleDir: launcher.GetBundleDir(module.config.Paths, runID)}
			testutil.RequireNoError(t, os.MkdirAll(run.BundleDir, 0o700))

			profile, err := module.selectAppArmorProfile(t.Context(), run, test.security)
			testutil.AssertEqual(t, "profile", profile, test.expected)
			testutil.AssertEqual(t, "has an error", err != nil, test.expectedError != "")
			if err != nil {
				testutil.AssertContains(t, err.Error(), test.expectedError)
			}
			testutil.AssertEqual(t, "default is loaded", module.appArmor.IsLoaded(apparmor.DefaultProfile), profile == apparmor.DefaultProfile)
			warnings := module.InspectRun(&lifecycle.RunState{ID: runID})
			testutil.AssertEqual(t, "has warnings", len(warnings) > 0, test.warnings != "")
			testutil.AssertContains(t, strings.Join(warnings, ""), test.warnings)
		})
	}
}
