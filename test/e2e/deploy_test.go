//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

func TestDeploy_UpdateAndRemove(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		firstRevision := v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "one"}))
		v.WaitForResponse(":8080/", "one")
		testutil.AssertEqual(t, "phase", v.WaitForReady("web", firstRevision).Phase, pod.PhaseRunning)
		v.WaitForLog("starting one", "web")

		secondRevision := v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "two", Annotations: "berth/deletion-grace: 0s"}))
		v.WaitForResponse(":8080/", "two")
		v.WaitForReady("web", secondRevision)
		testutil.AssertContains(t, v.RunBerth("logs", "web", "--previous"), "stopping one")
		requireSingleProcess(t, "/app -body")

		v.DeleteManifest("web")
		v.WaitForRemoval("web")
		testutil.AssertEqual(t, "leaked resources", vm.ToJSON(v.ListLeakedResources()), "null")
		testutil.AssertEqual(t, "processes", len(vm.FindProcesses("/app -body")), 0)
	})
}

func TestDeploy_DebianImage(t *testing.T) {
	vm.RunWithEachRuntime(t, func(v *vm.VM) {
		image, err := registry.LoadFixture("debian")
		v.RequireNoError(err)
		digest, err := v.Registry().Push("debian:1", image)
		v.RequireNoError(err)
		v.StartAgent()
		revision := v.SetManifest(pod.KonletPodName, fmt.Sprintf(`
spec:
  containers:
  - name: web
    image: %s
    command: [nginx, -g, "daemon off;"]
`, v.Registry().Ref("debian:1")))
		v.WaitForResponse(":80/", "nginx")
		testutil.AssertEqual(v.T, "digest", v.WaitForReady("container", revision).Containers[0].Digest, digest)
		testutil.AssertEqual(v.T, "python", v.ExecShell("container", `python3 -c "print(6*7)"`), "42")
		v.DeleteManifest("container")
		v.WaitForRemoval("container")
		v.WaitForCleanup()
	})
}

func TestDeploy_EquivalentOrInvalidManifest(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		manifest := v.ServerManifest(vm.ServerPod{ResponseBody: "one"})
		v.WaitForReady("web", v.SetManifest("web", manifest))
		pid := requireSingleProcess(t, "-body=one")

		commented := v.SetManifest("web", "\ufeff# a comment\r\n"+strings.ReplaceAll(manifest, "\n", "\r\n"))
		v.WaitForReady("web", commented)
		broken := v.SetManifest("web", strings.Replace(manifest, "containers", "containerz", 1))
		status := v.WaitForUpdate("web", broken, pod.UpdateRejected)
		v.AssertReason(status, pod.ReasonInvalidManifest, "containerz", "containers")
		testutil.AssertEqual(t, "revision", status.RevisionHash, commented)

		v.KillAgent()
		v.StartAgent()
		status, err := v.GetStatus("web")
		v.RequireNoError(err)
		testutil.AssertEqual(t, "update after a restart", status.Update, pod.UpdateRejected)

		v.DeleteManifest("web")
		v.WaitForStatus("web", func(s pod.Status) bool { return s.Reason == pod.ReasonDeletionPending })
		annotated := v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "one", Annotations: "berth/ready-deadline: 1h"}))
		v.WaitForReady("web", annotated)
		testutil.AssertEqual(t, "process", requireSingleProcess(t, "-body=one"), pid)
	})
}

func TestDeploy_InstanceKeyOverridesProjectKey(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		const noDeletionGrace = "berth/deletion-grace: 0s"
		projectManifest := v.ServerManifest(vm.ServerPod{ResponseBody: "project", Annotations: noDeletionGrace})
		v.RequireNoError(v.Metadata.SetProjectAttribute("berth-pod-web", projectManifest))
		v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "instance", Annotations: noDeletionGrace}))
		v.StartAgent()
		v.WaitForResponse(":8080/", "instance")
		v.DeleteManifest("web")
		v.WaitForResponse(":8080/", "project")
		v.RequireNoError(v.Metadata.SetInstanceAttribute(pod.KeyBlockProjectPods, "TRUE"))
		v.WaitForRemoval("web")
	})
}

func TestDeploy_StalledPull(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.PushAppImage("slow:1", registry.Busybox{Files: map[string]string{"padding": strings.Repeat("slow", 1<<16)}})
		other := v.ServerManifest(vm.ServerPod{ResponseBody: "other", Port: 8081})
		proxy := v.Registry().StartProxy()
		defer proxy.Close()
		v.StartAgent()
		v.WaitForReady("other", v.SetManifest("other", other))

		proxy.SetFault(registry.HangLayers)
		v.SetManifest("web", v.ServerManifest(vm.ServerPod{Image: proxy.Ref("slow:1")}))
		v.WaitForStatus("web", func(s pod.Status) bool { return s.Pull != nil })
		v.WaitForReady("other", v.SetManifest("other", v.ServerManifest(vm.ServerPod{ResponseBody: "updated", Port: 8081})))
		status := v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "quick"})))
		testutil.AssertEqual(t, "pull", status.Pull, nil)
		if events := v.RunBerth("events", "web"); strings.Contains(events, "Retrying") {
			t.Errorf("expected the newer manifest to cancel the pull without a Retrying event:\n%s", events)
		}
	})
}
