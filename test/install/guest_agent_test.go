//go:build install && linux

package install

import "testing"

// crashGuestAgent kills only the guest agent's main process, and waits for its successor. The plugin survives.
func (f fixture) crashGuestAgent() {
	f.t.Helper()
	pid := f.runScript(`sed -i s/control-group/process/ /etc/systemd/system/` + guestAgentUnit + `.service; systemctl daemon-reload
		pid=$(systemctl show --value -p MainPID ` + guestAgentUnit + `); kill -KILL $pid; echo $pid`)
	f.waitForScript(`test "$(systemctl show --value -p MainPID ` + guestAgentUnit + `)" -gt ` + pid)
	f.waitForScript("systemctl is-active " + guestAgentUnit)
}

func TestInstall_DecemberGuestAgent(t *testing.T) {
	f := bootContainer(t, newContainer(t))
	f.runScript("touch /cloud/guest-agent-december")
	f.addGuestAgent()
	f.runScript("dpkg -i " + getDebPath(oldVersion))
	f.waitForAgentUnit(guestAgentUnit)
	pids := f.waitForTickers()

	f.logStep("the guest agent crashes, and its new plugin replaces the orphaned one")
	orphanPID := f.runScript("find_agents")
	f.crashGuestAgent()
	f.waitForScript(`test "$(find_agents)" -gt ` + orphanPID)
	f.waitForAgentUnit(guestAgentUnit)

	f.logStep("the plugin crashes, and is upgraded during a metadata outage")
	guestAgentPID := f.runScript("systemctl show --value -p MainPID " + guestAgentUnit)
	f.runScript("kill -ABRT $(find_agents); touch /run/outage")
	f.requireOutputContains("dpkg -i "+getDebPath(newVersion), "metadata server is unavailable")
	f.waitForScript("berth status --json | grep -F " + newVersion)
	f.requireOutputContains("! "+agentPath+" service uninstall", "metadata server is unavailable")
	f.assertOutput("systemctl show --value -p MainPID "+guestAgentUnit, guestAgentPID)
	f.runScript("rm /run/outage")
	f.waitForAgentUnit(guestAgentUnit)
	f.assertOutput("grep -c SIGABRT /var/log/berth-plugin.log || true", "0")
	f.waitForScript("berth events | grep 'berth/agent .*Crashed .*SIGABRT.*goroutine'")
	f.waitForScript("journalctl -t berth --all | grep 'SIGABRT.*goroutine'")
	f.assertTickersUninterrupted(pids)

	f.logStep("the first launch at a boot fails")
	f.runScript("touch /cloud/fail-launch")
	f.Reboot()
	f.assertGracefulExit()
	pids = f.waitForTickers()
	f.waitForAgentUnit(fallbackUnit)

	f.logStep("the plugin replaces the fallback service's agent")
	f.runScript("systemctl restart " + guestAgentUnit)
	f.waitForAgentUnit(guestAgentUnit)
	f.assertTickersUninterrupted(pids)
}
