//go:build linux

package observability

import (
	"fmt"
	"os/exec"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

// getModules returns the status of each module by ID.
func getModules(v *vm.VM) map[string]pod.ModuleStatus {
	v.T.Helper()
	report, err := v.GetReport()
	v.RequireNoError(err)
	modules := map[string]pod.ModuleStatus{}
	for _, module := range report.Modules {
		modules[module.ID] = module
	}
	return modules
}

// assertNoFailuresExcept asserts that no module other than allowedID has a failure or an error.
func assertNoFailuresExcept(v *vm.VM, allowedID string) {
	v.T.Helper()
	for id, module := range getModules(v) {
		if id != allowedID && (module.FailureCount > 0 || module.LastError != "" || module.Error != "") {
			v.T.Errorf("expected no failure of module %s, got %s", id, vm.ToJSON(module))
		}
	}
}

func TestModules_Listed(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		listing, err := exec.Command(v.Binary, "--listmodules").Output()
		v.RequireNoError(err)
		v.StartAgent()
		modules := getModules(v)
		table := v.RunBerth("status", "--modules")
		for _, id := range []string{"images", "secrets", "volumes", "hooks", "konlet", "metrics"} {
			module, found := modules[id]
			if !found {
				t.Errorf("module %s not found in the status document", id)
				continue
			}
			assertMatches(v, string(listing), fmt.Sprintf(`^%s\b.*\b%s\b`, id, module.Stage))
			assertMatches(v, table, fmt.Sprintf(`^%s +%s `, id, module.Stage))
		}
	})
}

func TestModules_FailedPullCountsAgainstImages(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Config = "[metrics]\nenabled = true\n"
		v.StartAgent()
		intent := v.SetManifest("web", v.ServerManifest(vm.ServerPod{Image: v.Registry().Ref("app:1")}))
		v.AssertReason(v.WaitForUpdate("web", intent, pod.UpdateRetrying), pod.ReasonImagePullFailed, "app:1")
		v.WaitForCondition("two failed pulls", func() bool { return getModules(v)["images"].FailureCount >= 2 })
		testutil.AssertContains(t, getModules(v)["images"].LastError, "app:1")
		assertNoFailuresExcept(v, "images")
		metrics, err := vm.HTTPGet(":9477/metrics")
		v.RequireNoError(err)
		assertMatches(v, metrics, `^berth_module_failures_total{module="images"} [1-9]`, `^berth_module_failures_total{module="pods"} 0$`)

		// Once the image exists, the pull succeeds and the module's last error is cleared.
		v.DefaultImage()
		v.WaitForReady("web", intent)
		testutil.AssertEqual(t, "last error of images", getModules(v)["images"].LastError, "")
		assertNoFailuresExcept(v, "images")
	})
}

func TestModules_FailingProbeCountsAgainstNoModule(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		v.SetManifest("web", v.ServerManifest(vm.ServerPod{Flags: []string{"-ready-after=1h"}}))
		status := v.WaitForStatus("web", func(s pod.Status) bool { return checkPatterns(s.Message, "503") == nil })
		v.AssertReason(status, pod.ReasonNotReady, "readiness")
		probeCount := getModules(v)["health"].ReconcileCount
		v.WaitForCondition("two more probes", func() bool { return getModules(v)["health"].ReconcileCount >= probeCount+2 })
		assertNoFailuresExcept(v, "")
	})
}
