package konlet

import (
	"errors"
	"os"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/systemd"
)

func TestMigration_SystemdUnit(t *testing.T) {
	if !systemd.RunInMachine(t, func(m *systemd.Machine, run func(...string)) {
		m.EnableUnit("google-startup-scripts.service",
			"[Service]\nType=oneshot\nExecStart=sh -c 'until test -e /run/go; do sleep 0.02; done'\n")
		m.EnableUnit(unitName,
			"[Unit]\nAfter=google-startup-scripts.service\n[Service]\nExecStart=sh /konlet\nRestart=on-failure\nRestartSec=600\n")
		m.WriteFile("/konlet", "touch /run/ran; exit 1", 0o644)
		m.Boot()
		run("BOOT=first")
		m.Reboot()
		run("BOOT=migrated")
		m.Run("rm", "-r", "/etc/systemd/system/"+unitName+".d")
		m.Reboot()
		run("BOOT=stateless")
	}) {
		return
	}
	const stateDir = "/var/lib"
	conflict := func() error { return CheckConflict(t.Context(), stateDir, true) }
	const endScript = "touch /run/go; systemctl start google-startup-scripts.service"
	if os.Getenv("BOOT") != "first" {
		if os.Getenv("BOOT") == "stateless" {
			assertError(t, conflict(), unitName)
			testutil.RequireNoError(t, EnsureUnitDisabled(t.Context(), stateDir))
			testutil.RequireNoError(t, conflict())
		}
		testutil.RunShell(t, "", endScript+"; systemctl start "+unitName+"; test ! -e /run/ran")
		testutil.RequireNoError(t, conflict())
		return
	}
	waitForAutoRestart := func() {
		testutil.WaitUntil(t, time.Minute, func() error {
			if now := testutil.RunShell(t, "", "systemctl show --value -p SubState "+unitName); now != "auto-restart" {
				return errors.New(now)
			}
			return nil
		})
	}
	assertError(t, conflict(), unitName+" is running or about to run")
	testutil.RequireNoError(t, CheckConflict(t.Context(), stateDir, false))
	testutil.RunShell(t, "", endScript)
	waitForAutoRestart()
	assertError(t, conflict(), unitName)

	a, m := startFakeAgent(t, pod.UpdateCurrent)
	testutil.RequireNoError(t, m.Run(t.Context(), time.Minute))
	a.assertStatus(pod.PhaseRunning, 1)
	testutil.RequireNoError(t, m.Undo(t.Context()))
	waitForAutoRestart()
	testutil.RequireNoError(t, m.Run(t.Context(), time.Minute))
	testutil.RunShell(t, "", "cp "+recordPath(a.stateDir)+" "+stateDir)
}
