//go:build linux

package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakelogging"
	"berth/test/testutil/fakemetadata"
	"berth/test/testutil/vm"
)

func TestPreemption_StopsPodsAndFlushes(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		logging := fakelogging.New()
		fakegoogle.Serve(t, map[string]http.Handler{fakelogging.Host: logging})
		v.RequireNoError(v.Metadata.SetInstanceAttribute("google-logging-enabled", "true"))
		v.Config = healthEndpointConfig
		v.StartAgent()
		revision := v.SetManifest("web", v.ScriptManifest(vm.ScriptPod{MountHostDir: true, Script: `
			trap 'until [ -e /host/gate ]; do usleep 20000; done; printf last-line; exit 7' TERM; echo started; sleep 600 & wait`}))
		v.WaitForReady("web", revision)
		v.WaitForLog("started", "web")
		v.WaitForResponse(healthEndpointURL, "OK")

		machine := fakemetadata.DefaultMachine()
		machine.Preempted = true
		v.Metadata.SetMachine(machine)
		v.WaitUntil(checkHealthEndpointFails)
		v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, "gate"), nil, 0o600))

		// Under systemd, the supervisor's exit is what lets the shutdown continue.
		v.WaitForCondition("the supervisor to exit", func() bool { return len(v.FindSupervisors()) == 0 })
		if !slices.ContainsFunc(logging.ListEntries("berth_pods"), func(entry *fakelogging.Entry) bool {
			return entry.GetTextPayload() == "last-line"
		}) {
			t.Error("the pod's last output did not reach Cloud Logging")
		}
		var report pod.Report
		attribute, _ := v.Metadata.GetGuestAttribute(metadata.StatusAttribute)
		v.RequireNoError(json.Unmarshal([]byte(attribute), &report))
		status, _ := report.FindPod("web")
		v.AssertReason(status, pod.ReasonShuttingDown, "preempted")
		testutil.AssertEqual(t, "phase", status.Phase, pod.PhaseStopped)
		testutil.AssertDeepEqual(t, status.Containers[0].ExitCode, new(7))

		v.Reboot()
		v.Metadata.SetMachine(fakemetadata.DefaultMachine())
		v.StartAgent()
		v.WaitForReady("web", revision)
		v.AssertNoEvents("web", pod.EventCrashed, pod.EventFailed, pod.EventRolledBack)
	})
}
