//go:build install && linux

package install

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/systemd"
)

const containerTimeout = 90 * time.Second

func newContainer(t *testing.T) *systemd.Machine {
	testutil.RequireNoError(t, buildOldPackages())
	m := systemd.New(t)
	populateRoot(t, m.Path("/"))
	m.WriteFile("/etc/berth/berth.cfg", "[runtime]\npath = crun\n", 0o644)
	return m
}

func bootContainer(t *testing.T, m *systemd.Machine) fixture {
	f := bootMachine(t, m, containerTimeout)
	f.runScript("echo '    securityContext: {privileged: true}' >>/cloud/pods/image") // a nested container cannot load a device filter
	f.deployPods("image", "artifact")
	return f
}

func TestInstall_AsPlugin(t *testing.T) {
	f := bootContainer(t, newContainer(t))
	f.addGuestAgent()

	f.logStep("install from a startup script")
	f.runScript(`echo dpkg -i ` + getDebPath(oldVersion) + ` >/cloud/startup-script
		systemctl start google-startup-scripts; rm /cloud/startup-script`)
	f.waitForAgentUnit(guestAgentUnit)
	pids := f.waitForTickers()
	// The pods must not inherit the guest agent's OOM score, nor they or the supervisor its notification socket or cgroup.
	f.assertOutput(`for pid in $(get_supervisor_pid) `+strings.ReplaceAll(pids, "\n", " ")+`; do
		test $pid = $(get_supervisor_pid) || grep '^-' /proc/$pid/oom_score_adj || true
		grep -z NOTIFY_SOCKET /proc/$pid/environ || true
		grep google /proc/$pid/cgroup || true
	done`, "")
	f.requireOutputContains("! "+agentPath+" service stop", "runs Berth as its plugin")

	f.logStep("restart the guest agent, kill the supervisor, stop the supervisor")
	f.runScript("systemctl restart " + guestAgentUnit + "; systemctl daemon-reexec")
	f.assertTickersUninterrupted(pids)
	for _, stopCommand := range []string{"kill -KILL $old_pid", "systemctl stop 'berth-keeper-*'"} {
		oldPID := f.runScript("old_pid=$(get_supervisor_pid); " + stopCommand + "; echo $old_pid")
		f.waitForScript(`test "$(get_supervisor_pid)" -gt ` + oldPID)
		f.waitForPods(isRunning, "image", "artifact")
	}
	f.assertTickersUninterrupted(pids)

	f.logStep("the guest agent crashes, and adopts the plugin")
	agentPID := f.runScript("find_agents")
	f.crashGuestAgent()
	f.assertOutput("find_agents", agentPID)

	f.logStep("upgrade")
	f.upgradeWithScript("dpkg -i " + getDebPath(newVersion))
	f.waitForAgentUnit(guestAgentUnit)
	f.assertTickersUninterrupted(pids)

	f.logStep("disable and enable local plugins")
	f.runScript(`printf '[Core]\r\nenable_local_plugins = false\r\n' >/etc/default/instance_configs.cfg; ` + agentPath + " service install")
	f.waitForAgentUnit("berth")
	f.runScript("rm /etc/default/instance_configs.cfg; " + agentPath + " service install")
	f.waitForAgentUnit(guestAgentUnit)
	f.assertTickersUninterrupted(pids)

	f.logStep("reboot with a startup script that blocks")
	f.runScript("echo 'until test -e /run/go; do sleep 0.1; done' >/cloud/startup-script")
	f.Reboot()
	f.assertGracefulExit()
	f.waitForScript("systemctl is-active sshd")
	f.waitForPods(func(p pod.Status) bool { return strings.Contains(p.Message, "waiting for the startup script") }, "image")
	f.waitForPods(isRunning, "artifact") // this pod has no hostPath volume, so it does not wait
	f.assertOutput("find_pids '^/ticker$'", "")
	f.runScript("touch /run/go; rm /cloud/startup-script")
	f.waitForTickers()

	f.logStep("an invalid config file does not block sshd")
	f.runScript("cp /etc/berth/berth.cfg /cloud; echo invalid >>/etc/berth/berth.cfg")
	f.requireOutputContains("! "+agentPath+" service install", "berth.cfg")
	f.Reboot()
	f.assertGracefulExit()
	f.waitForScript("systemctl is-active sshd")
	f.runScript("mv /cloud/berth.cfg /etc/berth")
	f.waitForTickers()

	f.logStep("uninstall and reinstall")
	f.runScript("dpkg --purge berth")
	f.assertGracefulExit()
	f.assertUninstalled()
	f.runScript("systemctl is-active " + guestAgentUnit)
	f.runScript("dpkg -i " + getDebPath(newVersion))
	f.waitForTickers()
}

func TestInstall_AsService(t *testing.T) {
	f := bootContainer(t, newContainer(t))

	f.logStep("install")
	f.requireOutputContains("dpkg -i "+getDebPath(oldVersion), "running as a service")
	f.waitForAgentUnit("berth")
	pids := f.waitForTickers()

	f.logStep("stop, start, and upgrade while an orphaned agent holds the lock")
	f.runScript(agentPath + " service stop; ! berth status >/dev/null 2>&1")
	f.runScript(agentPath + " service start; berth status")
	f.runScript(agentPath + " service stop; systemd-run --unit orphan " + agentPath + " run")
	f.waitForScript("berth status")
	const getUnitTime = "stat -c %y /etc/systemd/system/berth.service"
	unitTime := f.runScript(getUnitTime)
	f.upgradeWithScript("dpkg -i " + getDebPath(newVersion))
	f.assertOutput(getUnitTime, unitTime) // An unchanged unit is not replaced.
	f.waitForAgentUnit("berth")
	f.assertTickersUninterrupted(pids)

	f.logStep("reboot while the agent is stopped")
	f.runScript(agentPath + " service stop")
	f.Reboot()
	f.assertGracefulExit()
	f.waitForTickers()

	f.logStep("uninstall while the agent and the supervisor are stopped")
	f.runScript("systemctl stop berth; systemctl stop 'berth-keeper-*'; dpkg --remove berth")
	f.assertGracefulExit()
	f.assertUninstalled()
}

func TestInstall_GuestAgentIgnoresPluginManifests(t *testing.T) {
	f := bootContainer(t, newContainer(t))
	f.runScript("sed -i 's/^Type=.*//; s/^ExecStart=.*/ExecStart=sleep infinity/' /etc/systemd/system/" + guestAgentUnit + ".service")
	f.addGuestAgent()
	f.requireOutputContains("dpkg -i "+getDebPath(newVersion), "running as a service, "+fallbackUnit)
	f.waitForAgentUnit(fallbackUnit)
	f.waitForTickers()
}

func TestInstall_InChroot(t *testing.T) {
	m := newContainer(t)
	output, err := exec.Command("unshare", "--mount", "sh", "-ec", `mount -t proc proc "$0/proc"; chroot "$0" dpkg -i "$1"`,
		m.Path("/"), getDebPath(newVersion)).CombinedOutput()
	if err != nil || !strings.Contains(string(output), "starts when this system boots") {
		t.Fatalf("dpkg -i in a chroot: expected a service that starts at boot, got error %v and output:\n%s", err, output)
	}
	f := bootContainer(t, m)
	f.waitForTickers()
	f.waitForAgentUnit("berth")
}

func TestInstall_RPM(t *testing.T) {
	f := bootContainer(t, newContainer(t))
	f.addGuestAgent()
	// The dependencies are installed as Debian packages, which rpm does not see.
	f.requireOutputContains("rpm --install --nodeps /cloud/berth-"+oldVersion+"-1.x86_64.rpm", "running as a plugin")
	pids := f.waitForTickers()
	f.upgradeWithScript("rpm --upgrade --nodeps /cloud/berth-" + newVersion + "-1.x86_64.rpm")
	f.assertTickersUninterrupted(pids)
	f.runScript("rpm --erase berth")
	f.assertGracefulExit()
	f.assertUninstalled()
}

func TestInstall_Tarball(t *testing.T) {
	f := bootContainer(t, newContainer(t))
	const extractCommand = "cd /tmp; tar -xzf /cloud/berth_" + newVersion + "_linux_amd64.tar.gz; "

	f.logStep("install with a read-only plugin directory")
	f.addGuestAgent()
	f.runScript("mount --bind -o ro /usr/lib/google /usr/lib/google")
	f.requireOutputContains(extractCommand+"sh berth_*/install.sh", "running as a service")
	f.waitForAgentUnit("berth")
	pids := f.waitForTickers()

	f.logStep("reinstall with a config path that needs escaping")
	f.runScript(`mv /etc/berth/berth.cfg '/etc/berth/a "%i $HOME'
		/usr/local/libexec/berth/core_plugin service install --config '/etc/berth/a "%i $HOME'`)
	f.runScript("sh /tmp/berth_*/install.sh")
	f.requireOutputContains(`cat /proc/$(systemctl show --value -p MainPID berth)/cmdline`, `--config=/etc/berth/a "%i $HOME`)
	f.requireOutputContains("! /usr/local/libexec/berth/core_plugin service install --state-dir /elsewhere", "would be orphaned")
	f.assertTickersUninterrupted(pids)

	f.logStep("the .deb refuses to install over the tarball")
	f.requireOutputContains("! dpkg --install "+getDebPath(newVersion), "first run /usr/local/libexec/berth/install.sh --uninstall")
	f.assertTickersUninterrupted(pids)

	f.logStep("move to another PREFIX, which a later installation retains")
	f.runScript("cp -R /usr/local/libexec/berth /root/stale; ln -s /opt/own/bin/berth /usr/sbin")
	f.requireOutputContains("PREFIX=/opt/own sh /tmp/berth_*/install.sh", "Removed the previous copy")
	f.runScript("sh /tmp/berth_*/install.sh")
	f.assertOutput("find /usr/local -name '*berth*'", "")
	f.requireOutputContains(`tr '\0' ' ' </proc/$(find_agents)/cmdline`, `/opt/own/libexec/berth/core_plugin run --config=/etc/berth/a "%i`)
	f.requireOutputContains("/root/stale/core_plugin service uninstall", "This copy is not in use")
	supervisorPID := f.runScript("pid=$(get_supervisor_pid); kill -KILL $pid; echo $pid")
	f.waitForScript(`test "$(get_supervisor_pid)" -gt ` + supervisorPID)
	f.assertTickersUninterrupted(pids)

	f.logStep("uninstall")
	f.runScript("/opt/own/libexec/berth/install.sh --uninstall")
	f.assertOutput("find /opt/own ! -type d", "")
	f.assertGracefulExit()
	f.assertUninstalled()
}
