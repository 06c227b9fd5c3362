//go:build install && linux

package install

import (
	"fmt"
	"strings"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/qemu"
)

// stepWallClock moves the wall clock of the emulated VM. It refuses a container, which shares the host's clock.
func (f fixture) stepWallClock(minutes int) {
	f.t.Helper()
	if _, isVM := f.machine.(*qemu.Machine); !isVM {
		f.t.Fatalf("stepWallClock needs an emulated VM, got %T", f.machine)
	}
	f.runScript(fmt.Sprintf("date --set=@$(($(date +%%s) + %d))", minutes*60))
}

// restartBerth kills the agent and the supervisor, so that their successors continue from the stored times.
func (f fixture) restartBerth() {
	f.t.Helper()
	f.runScript("kill -KILL $(get_supervisor_pid); systemctl restart " + guestAgentUnit)
}

// assertClockStepsHaveNoEffect steps the wall clock forward during a ready deadline and a job's deadline, and back during a
// proof and another job's deadline. Each step is longer than those durations, and than the fixture's timeout.
func (f fixture) assertClockStepsHaveNoEffect() {
	f.t.Helper()
	isCurrent := func(status pod.Status) bool { return isRunning(status) && status.Update == pod.UpdateCurrent }
	f.runScript("mkdir /run/gate; touch /run/gate/one")
	f.deployPods("gated", "long-deadline")
	f.waitForPods(isCurrent, "gated")
	f.waitForPods(isRunning, "long-deadline")

	updated := strings.Replace(readManifest("gated"), "path: /one", "path: /two", 1)
	testutil.RequireNoError(f.t, f.remoteMetadata.SetInstanceAttribute("berth-pod-gated", updated))
	f.waitForScript(`test "$(berth events gated | grep -cw Launched)" = 2`)
	f.stepWallClock(10)
	f.restartBerth()
	f.waitForPods(func(status pod.Status) bool { return status.RunNumber == 2 && status.Update == pod.UpdateProgressing }, "gated")

	f.deployPods("short-deadline")
	f.runScript("touch /run/gate/two")
	f.waitForScript(`test "$(berth events gated | grep -cw Ready)" = 2 && berth events short-deadline | grep -w Launched`)
	f.stepWallClock(-10)
	f.restartBerth()
	f.waitForPods(func(status pod.Status) bool { return isCurrent(status) && status.RunNumber == 2 }, "gated")
	f.waitForPods(func(status pod.Status) bool { return status.Phase == pod.PhaseFailed }, "short-deadline")
	f.waitForPods(isRunning, "long-deadline")
	f.assertOutput("berth events gated | grep -wE 'RolledBack|Failed' || true", "")
}
