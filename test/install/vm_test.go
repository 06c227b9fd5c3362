//go:build install && linux

package install

import (
	"strings"
	"testing"

	"berth/internal/pod"
)

func TestVM(t *testing.T) {
	f := followReadme(t)
	f.assertOutput("stat -f -c %T /sys/fs/cgroup", "cgroup2fs")

	f.logStep("deploy, with crun")
	f.remoteMetadata.DeleteInstanceAttribute("berth-pod-web")
	f.deployPods("image", "artifact", "limited", "oom", "artifact-oom", "confinement")
	pids := f.waitForTickers()
	f.assertResourceLimits()
	f.waitForScript(`berth top limited | grep -E '^limited +[^ ]+ +[0-9.]+ +[0-9.]+[KM]i +64Mi '`)
	f.assertConfinement()
	f.assertOutput("for pid in $(find_agents) $(get_supervisor_pid); do cat /proc/$pid/oom_score_adj; done", "-999\n-999")
	f.assertOutput("for pid in "+strings.ReplaceAll(pids, "\n", " ")+"; do cat /proc/$pid/oom_score_adj; done", "1000\n1000")

	f.logStep("upgrade")
	f.upgradeWithScript("dpkg -i " + getDebPath(newVersion))
	f.waitForAgentUnit(guestAgentUnit)
	f.runScript("systemctl daemon-reload")
	f.assertTickersUninterrupted(pids)
	f.assertResourceLimits()

	f.logStep("switch to runc and reboot")
	f.runScript(`printf '[runtime]\npath = runc\n' >/etc/berth/berth.cfg`)
	f.Reboot()
	f.assertGracefulExit()
	f.waitForTickers()
	f.runScript("ls /run/berth/*/runtime/*/state.json")
	f.assertResourceLimits()
	f.assertConfinement()
	// These would run again at the next boot, which is slow under emulation.
	for _, name := range []string{"confinement", "oom", "artifact-oom"} {
		f.remoteMetadata.DeleteInstanceAttribute("berth-pod-" + name)
	}

	f.logStep("power off during an image pull")
	f.runScript("touch /run/stall")
	f.deployPods("checksum")
	f.waitForScript("test -e /run/stalled")
	f.PowerOff()
	f.Boot()
	f.waitForPods(func(p pod.Status) bool { return p.Phase == pod.PhaseSucceeded }, "checksum")
	f.waitForTickers()
	f.waitForPods(isRunning, "limited")

	f.logStep("step the wall clock")
	f.assertClockStepsHaveNoEffect()

	f.logStep("uninstall")
	f.runScript("dpkg --remove berth")
	f.assertGracefulExit()
	f.assertUninstalled()
	f.assertOutput("ls /sys/class/net; iptables-save | grep -i berth || true; systemctl is-active "+guestAgentUnit, "eth0\nlo\nactive")
}

// assertResourceLimits checks the published port and cgroup limits of the pod "limited", and that pods over their memory
// limit are OOM-killed.
func (f fixture) assertResourceLimits() {
	f.t.Helper()
	f.waitForPods(isRunning, "limited")
	f.waitForScript("busybox wget -q -O - http://127.0.0.1:8080/passwd | grep nobody")
	f.assertOutput("berth exec limited -- cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory.swap.max /sys/fs/cgroup/cpu.max",
		"67108864\n0\n50000 100000")
	isOOMKilled := func(p pod.Status) bool { return p.Phase == pod.PhaseFailed && p.Containers[0].Reason == "OOMKilled" }
	f.waitForPods(isOOMKilled, "oom", "artifact-oom")
}

// assertConfinement checks the default AppArmor profile and the pod-level settings of the pod "confinement". Its containers
// print the results, because each berth exec takes seconds under emulation.
func (f fixture) assertConfinement() {
	f.t.Helper()
	f.waitForPods(isRunning, "confinement")
	f.waitForScript(`output=$(berth logs confinement -c confined --tail 1; berth logs confinement -c unconfined --tail 1); echo "$output"
		test "$(echo $output)" = 'berth-default (enforce) denied signaled pause -997 unconfined mounted'`)
	f.assertOutput("berth exec confinement -c confined -- cat /proc/self/attr/current", "berth-default (enforce)")
	f.assertOutput("cd /sys/fs/cgroup/berth-*/confinement.*; cat memory.max; grep -c '^[0-9]' pids.max", "67108864\n1")
}
