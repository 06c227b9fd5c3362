//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

const autoUpdateInterval = time.Second

// followedTag is the pod "web", which follows a tag through a proxy that records the requests.
type followedTag struct {
	*vm.VM
	proxy  *registry.Proxy
	intent pod.Hash
}

// startFollowedTag deploys an image that responds with "first".
func startFollowedTag(v *vm.VM, containerFields string) *followedTag {
	f := &followedTag{VM: v, proxy: v.Registry().StartProxy()}
	v.T.Cleanup(f.proxy.Close)
	digest := f.pushServer("-body=first")
	manifest := v.ServerManifest(vm.ServerPod{
		Image: f.proxy.Ref("web:stable"), Container: containerFields,
		Annotations: fmt.Sprintf("berth/auto-update: %v, berth/min-ready: 1s", autoUpdateInterval),
	})
	v.StartAgent()
	f.intent = v.SetManifest("web", strings.Replace(manifest, "[/app]", "[/serve]", 1))
	f.waitForDigest(pod.UpdateCurrent, digest, "first")
	return f
}

// pushServer moves the tag to an image that runs the app with flags, and returns its digest.
func (f *followedTag) pushServer(flags string) string {
	_, digest := f.PushAppImage("web:stable", registry.Busybox{Files: map[string]string{"serve": "#!/bin/sh\nexec /app " + flags}})
	return digest
}

func (f *followedTag) waitForDigest(update pod.UpdateState, digest, response string) {
	f.T.Helper()
	f.WaitForStatus("web", func(s pod.Status) bool { return s.Update == update && s.Ready && s.Containers[0].Digest == digest })
	f.WaitForResponse(":8080/", response)
}

// assertOnlyChecks waits for count requests, and asserts that they are HEAD requests at the rate of one per interval.
func (f *followedTag) assertOnlyChecks(count int) {
	f.T.Helper()
	start := time.Now()
	f.proxy.TakeRequests()
	var requests []string
	f.WaitForCondition("checks of the tag", func() bool {
		requests = append(requests, f.proxy.TakeRequests()...)
		return len(requests) >= count
	})
	testutil.AssertDeepEqual(f.T, requests, slices.Repeat([]string{"HEAD /v2/web/manifests/stable"}, len(requests)))
	if elapsed := time.Since(start); elapsed < time.Duration(len(requests)-1)*autoUpdateInterval*9/10 {
		f.T.Errorf("got %d requests in %v, expected one per %v", len(requests), elapsed, autoUpdateInterval)
	}
}

func (f *followedTag) getModuleStatus(id string) pod.ModuleStatus {
	report := testutil.MustGet(f.GetReport())
	return report.Modules[slices.IndexFunc(report.Modules, func(module pod.ModuleStatus) bool { return module.ID == id })]
}

func TestAutoUpdate_DeploysMovedTagAndRollsBackOnce(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		f := startFollowedTag(v, "imagePullPolicy: IfNotPresent")
		f.assertOnlyChecks(4)

		second := f.pushServer("-body=second")
		f.waitForDigest(pod.UpdateCurrent, second, "second")

		f.pushServer("-body=broken -exit-after=0")
		f.waitForDigest(pod.UpdateRolledBack, second, "second")
		f.WaitForCondition("a check after the rollback", func() bool { return len(f.proxy.TakeRequests()) == 1 })
		pid := requireSingleProcess(t, "-body=second")
		f.assertOnlyChecks(4)
		v.KillAgent()
		v.StartAgent()
		f.WaitForCondition("a check by the new agent", func() bool { return f.getModuleStatus("autoupdate").ReconcileCount > 0 })
		f.assertOnlyChecks(2)
		testutil.AssertEqual(t, "process", requireSingleProcess(t, "-body=second"), pid)
		testutil.AssertEqual(t, "rollbacks", strings.Count(v.RunBerth("events", "web"), string(pod.EventRolledBack)), 1)

		f.waitForDigest(pod.UpdateCurrent, f.pushServer("-body=fourth"), "fourth")
		f.assertOnlyChecks(2)
		testutil.AssertEqual(t, "failures", f.getModuleStatus("autoupdate").FailureCount, 0)
	})
}

func TestAutoUpdate_RegistryFaultsDoNotAffectPod(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		f := startFollowedTag(v, "")
		pid := requireSingleProcess(t, "-body=first")
		assertUnaffected := func() {
			t.Helper()
			f.WaitForUpdate("web", f.intent, pod.UpdateCurrent)
			testutil.AssertEqual(t, "process", requireSingleProcess(t, "-body=first"), pid)
		}

		f.proxy.SetFault(registry.Down)
		second := f.pushServer("-body=second")
		f.WaitForCondition("failed checks", func() bool { return f.getModuleStatus("autoupdate").FailureCount >= 2 })
		testutil.AssertContains(t, f.getModuleStatus("autoupdate").LastError, "web:stable")
		testutil.AssertEqual(t, "failures of images", f.getModuleStatus("images").FailureCount, 0)
		assertUnaffected()

		f.proxy.SetFault(registry.CorruptLayers)
		f.WaitForCondition("a failed pull", func() bool { return f.getModuleStatus("images").FailureCount > 0 })
		assertUnaffected()

		f.proxy.SetFault(registry.Healthy)
		f.waitForDigest(pod.UpdateCurrent, second, "second")
	})
}
