//go:build linux && upgrade

package upgrade

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

func TestUpgrade_FormerlyIgnoredFields(t *testing.T) {
	const template = `kind: Pod
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 0
  containers: [{name: sh, image: %q, command: [/bin/sleep, %d], %s}]
`
	cases := []struct {
		name           pod.Name
		field, warning string
	}{
		{"honored", "terminationMessagePath: /tmp/reason", "take effect at the next update"},
		{"refused", "terminationMessagePolicy: Unknown", "would now be rejected"},
	}
	hasWarning := func(status pod.Status, text string) bool {
		return slices.ContainsFunc(status.Warnings, func(warning string) bool { return strings.Contains(warning, text) })
	}
	vm.RunIsolated(t, func() {
		f := &fixture{VM: vm.New(t)}
		f.Binary = filepath.Join(getReleasedDir(), "core_plugin")
		f.CLIBinary = filepath.Join(getReleasedDir(), "berth")
		f.StartAgent()
		hashes := map[pod.Name]pod.Hash{}
		for i, test := range cases {
			hashes[test.name] = f.SetManifest(test.name, fmt.Sprintf(template, f.DefaultImage(), 7100+i, test.field))
		}
		pids := map[pod.Name]int{}
		for i, test := range cases {
			f.WaitForUpdate(test.name, hashes[test.name], pod.UpdateCurrent)
			pids[test.name] = f.WaitForProcesses(fmt.Sprint("sleep ", 7100+i), 1)[0]
		}

		f.StopAgent(syscall.SIGTERM)
		f.selectCurrentBuild()
		f.StartAgent()
		// The deploy of another pod takes longer than a restart of these would need to begin.
		f.WaitForUpdate("other", f.SetManifest("other", fmt.Sprintf(template, f.DefaultImage(), 7200, "")), pod.UpdateCurrent)
		for i, test := range cases {
			status := f.WaitForStatus(test.name, func(status pod.Status) bool { return hasWarning(status, test.warning) })
			testutil.AssertEqual(t, string(test.name)+" update state", status.Update, pod.UpdateCurrent)
			testutil.AssertEqual(t, string(test.name)+" run number", status.RunNumber, 1)
			testutil.AssertEqual(t, string(test.name)+" PID", f.WaitForProcesses(fmt.Sprint("sleep ", 7100+i), 1)[0], pids[test.name])
		}

		f.RunBerth("restart", "honored", "refused")
		f.WaitForStatus("honored", func(status pod.Status) bool { return status.RunNumber > 1 && status.Ready && len(status.Warnings) == 0 })
		f.ExecShell("honored", "test -f /tmp/reason")
		f.WaitForStatus("refused", func(status pod.Status) bool { return status.RunNumber > 1 && status.Ready })
	})
}
