//go:build install && linux

package install

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"berth/internal/metadata/emulator"
	"berth/internal/pod"
	"berth/test/testutil"
)

const (
	guestAgentUnit = "google-guest-agent-manager"
	fallbackUnit   = "berth-fallback"
	agentPath      = "/usr/libexec/berth/core_plugin"
	// shellFunctions is prepended to every script. find_pids prints the IDs of the processes whose command line matches a pattern.
	shellFunctions = `find_pids() { grep -lszE -e "$1" /proc/[0-9]*/cmdline | cut -d/ -f3 | sort -n; }
		find_agents() {
			for pid in $(find_pids '/core_plugin$'); do
				! grep -qsx core_plugin /proc/$pid/comm || ! grep -qszE '^(run$|--protocol=)' /proc/$pid/cmdline || echo $pid
			done
		}
		get_supervisor_pid() { systemctl show --value -p MainPID 'berth-keeper-*'; }
	`
)

// machine is a container or a VM.
type machine interface {
	Boot()
	Reboot()
	PowerOff()
	RunShell(script string) (string, error)
}

// fixture is a booted machine with the steps and assertions that the tests share.
type fixture struct {
	machine
	t       *testing.T
	timeout time.Duration
	// remoteMetadata is the machine's metadata server if that runs on the host, or nil.
	remoteMetadata *emulator.Server
}

func bootMachine(t *testing.T, m machine, timeout time.Duration) fixture {
	m.Boot()
	f := fixture{machine: m, t: t, timeout: timeout}
	t.Cleanup(func() {
		if t.Failed() {
			// Diagnostics are best effort.
			output, _ := f.RunShell(`berth status || true; cat /var/log/berth-plugin.log || true; systemctl list-jobs
				journalctl -b -n 80 -o short-monotonic --no-hostname | cut -c1-600`)
			t.Log(output)
		}
	})
	f.runScript("systemctl is-system-running --wait || true")
	return f
}

func (f fixture) logStep(name string) { f.t.Log(time.Now().Format(time.TimeOnly), name) }

// runScript runs a shell script and returns its output. It fails the test if the script fails.
func (f fixture) runScript(script string) string {
	f.t.Helper()
	output, err := f.RunShell(shellFunctions + script)
	if err != nil {
		f.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return output
}

// assertOutput checks that the output of script equals expected.
func (f fixture) assertOutput(script, expected string) {
	f.t.Helper()
	if got := f.runScript(script); got != expected {
		f.t.Errorf("%s:\nexpected %q\ngot      %q", script, expected, got)
	}
}

// requireOutputContains checks that the output of script contains substring.
func (f fixture) requireOutputContains(script, substring string) {
	f.t.Helper()
	if got := f.runScript(script); !strings.Contains(got, substring) {
		f.t.Fatalf("%s: expected %q in the output:\n%s", script, substring, got)
	}
}

// waitForScript runs script until it succeeds.
func (f fixture) waitForScript(script string) {
	f.t.Helper()
	f.waitUntil(func() error {
		if output, err := f.RunShell(shellFunctions + script); err != nil {
			return fmt.Errorf("%s: %w\n%s", script, err, output)
		}
		return nil
	})
}

// waitUntil calls check until it returns nil. It sleeps for the duration of each failed check, to leave CPU time to an emulated VM.
func (f fixture) waitUntil(check func() error) {
	f.t.Helper()
	testutil.WaitUntil(f.t, f.timeout, func() error {
		startTime := time.Now()
		err := check()
		if err != nil {
			time.Sleep(time.Since(startTime))
		}
		return err
	})
}

func getDebPath(version string) string { return "/cloud/berth_" + version + "_amd64.deb" }

// addGuestAgent enables and starts the fake guest agent.
func (f fixture) addGuestAgent() {
	f.t.Helper()
	f.runScript(`install -D /dev/null /usr/lib/google/guest_agent/GuestAgentCorePlugin/manifest.binpb
		systemctl enable --now ` + guestAgentUnit)
}

func (f fixture) deployPods(names ...string) {
	f.t.Helper()
	if f.remoteMetadata == nil {
		f.runScript(`for name in ` + strings.Join(names, " ") + `; do ln -s ../pods/$name /cloud/keys/berth-pod-$name; done`)
		return
	}
	for _, name := range names {
		testutil.RequireNoError(f.t, f.remoteMetadata.SetInstanceAttribute("berth-pod-"+name, readManifest(name)))
	}
}

func readManifest(name string) string {
	return string(testutil.MustGet(os.ReadFile("testdata/root/cloud/pods/" + name)))
}

// waitForPods waits until predicate is true for the status of each named pod.
func (f fixture) waitForPods(predicate func(pod.Status) bool, names ...pod.Name) {
	f.t.Helper()
	f.waitUntil(func() error {
		output, err := f.RunShell("berth status --json 2>&1 || true")
		var report pod.Report
		if err != nil || json.NewDecoder(strings.NewReader(output)).Decode(&report) != nil {
			return fmt.Errorf("berth status: %s: %w", output, err)
		}
		matches := map[pod.Name]bool{}
		for _, status := range report.Pods {
			matches[status.Name] = predicate(status)
		}
		for _, name := range names {
			if !matches[name] {
				pods, _ := json.Marshal(report.Pods) // decoded from JSON, so it can be encoded
				return fmt.Errorf("pod %s is not in the expected state: %s", name, pods)
			}
		}
		return nil
	})
}

func isRunning(status pod.Status) bool { return status.Ready && status.Containers[0].RestartCount == 0 }

// listTickersScript prints the process IDs of the ticker pods. It skips the subshells that a ticker forks.
const listTickersScript = `for pid in $(find_pids '^(\./|/.*)ticker$'); do
	grep -qszE ticker$ "/proc/$(awk '/^PPid/ {print $2}' /proc/$pid/status 2>/dev/null)/cmdline" || { ! test -e /proc/$pid || echo $pid; }
done`

// waitForTickers waits until both ticker pods are running, and returns their process IDs, one per line.
func (f fixture) waitForTickers() (pids string) {
	f.t.Helper()
	f.waitForPods(isRunning, "image", "artifact")
	f.waitUntil(func() error {
		pids = f.runScript(listTickersScript)
		if len(strings.Fields(pids)) != 2 {
			return fmt.Errorf("expected 2 ticker processes, got %q", pids)
		}
		return nil
	})
	return pids
}

// assertTickersUninterrupted checks that the tickers still have the process IDs pids, and that their logs grow and have no gap.
func (f fixture) assertTickersUninterrupted(pids string) {
	f.t.Helper()
	if actualPIDs := f.waitForTickers(); actualPIDs != pids {
		f.t.Errorf("ticker process IDs: expected %q, got %q", pids, actualPIDs)
	}
	for _, name := range []string{"image", "artifact"} {
		initialLineCount := len(strings.Fields(f.runScript("berth logs " + name)))
		var lines []string
		f.waitUntil(func() error {
			lines = strings.Fields(f.runScript("berth logs " + name))
			if len(lines) <= initialLineCount {
				return fmt.Errorf("log of pod %s: expected more than %d lines, got %d", name, initialLineCount, len(lines))
			}
			return nil
		})
		for i, line := range lines {
			if line != strconv.Itoa(i+1) {
				f.t.Fatalf("log of pod %s: expected the line number on line %d, got %q", name, i+1, line)
			}
		}
	}
}

// waitForAgentUnit waits until exactly one agent runs, in the given systemd unit, and checks that Berth is registered either as
// a service or as a plugin with its fallback service.
func (f fixture) waitForAgentUnit(unit string) {
	f.t.Helper()
	f.waitForScript(`units=$(for pid in $(find_agents); do sed -n 's|^0::.*/||p' /proc/$pid/cgroup; done)
		echo "units: $units"; test "$units" = ` + unit + `.service; berth status >/dev/null`)
	expected := "berth-fallback.service\nmanifest.binpb"
	if unit == "berth" {
		expected = "berth.service"
	}
	f.assertOutput(`ls /etc/systemd/system/berth*.service /usr/lib/google/guest_agent/Berth/* 2>/dev/null | sed 's|.*/||'`, expected)
}

// upgradeWithScript runs script, which installs newVersion, and checks that the supervisor runs the new binary under its old process ID.
func (f fixture) upgradeWithScript(script string) {
	f.t.Helper()
	supervisorPID := f.runScript("get_supervisor_pid")
	f.runScript(script)
	f.requireOutputContains("berth status --json", newVersion)
	f.assertOutput("get_supervisor_pid; /proc/$(get_supervisor_pid)/exe --version", supervisorPID+"\n"+newVersion)
}

// assertGracefulExit checks that both tickers received SIGTERM while the network and their disk were still available.
func (f fixture) assertGracefulExit() {
	f.t.Helper()
	f.assertOutput("cd /data.disk; find . -name 'shutdown-*' -size +0 | sort; rm -f shutdown-*", "./shutdown-artifact\n./shutdown-image")
}

// assertUninstalled checks that no process, mount, unit or program of Berth remains, and that its data is retained.
func (f fixture) assertUninstalled() {
	f.t.Helper()
	f.waitForScript(`test -z "$(find_pids '/core_plugin$|ticker$|^httpd$')"`)
	f.assertOutput(`cut -d' ' -f5 /proc/1/mountinfo | grep /berth/ || true
		systemctl list-units --no-legend 'berth*'
		ls -d /sys/fs/cgroup/berth-* /usr/libexec/berth /usr/bin/berth /usr/local/*/berth /etc/berth/installed.json \
			/etc/systemd/system/*/berth* /etc/systemd/system/berth* \
			/usr/lib/google/guest_agent/Berth /var/lib/google-guest-agent/*/agent_state/plugin_info/* 2>/dev/null || true`, "")
	f.runScript("test -s /var/lib/berth/pods/image*; test -d /var/lib/berth/logs/image")
}
