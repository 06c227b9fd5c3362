//go:build linux

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

func TestRollback_ReportsCause(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		good := v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "good"}))
		v.WaitForReady("web", good)
		assertRolledBack := func(bad pod.Hash, cause ...string) {
			t.Helper()
			testutil.AssertContains(t, v.WaitForUpdate("web", bad, pod.UpdateRolledBack).Message, cause...)
			v.WaitForReady("web", good)
			v.WaitForResponse(":8080/", "good")
			testutil.AssertContains(t, v.RunBerth("events", "web"), cause...)
		}

		pid := requireSingleProcess(t, "-body=good")
		assertRolledBack(v.SetManifest("web", strings.Replace(v.ServerManifest(vm.ServerPod{}), "[/app]", "[/missing]", 1)), "/missing")
		testutil.AssertEqual(t, "process after a revision that cannot start", requireSingleProcess(t, "-body=good"), pid)

		neverReady := vm.ServerPod{Flags: []string{"-ready-after=1h"}, Annotations: "berth/ready-deadline: 3s"}
		assertRolledBack(v.SetManifest("web", v.ServerManifest(neverReady)), "not ready within 3s", "503")

		oomRevision := v.SetManifest("web", v.ServerManifest(vm.ServerPod{Container: "resources: {limits: {memory: 32Mi}}"}))
		v.WaitForReady("web", oomRevision)
		_, _ = vm.HTTPGet(":8080/alloc/200") // the process is OOM-killed before it responds
		assertRolledBack(oomRevision, "OOM")

		unhealthyRevision := v.SetManifest("web", v.ServerManifest(vm.ServerPod{Container: `
			startupProbe: {tcpSocket: {port: 8080}, failureThreshold: 10, timeoutSeconds: 9},
			livenessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 9}`}))
		v.WaitForReady("web", unhealthyRevision)
		v.WaitForResponse(":8080/unhealthy", "")
		assertRolledBack(unhealthyRevision, "liveness")

		// The rollback uses the stored digest: the tag has moved and the registry is down. The revision's minimum ready
		// duration prevents its proof in the meantime.
		unproven := v.ServerManifest(vm.ServerPod{ResponseBody: "crashing", Annotations: "berth/min-ready: 10m"})
		crashing := v.SetManifest("web", unproven)
		v.WaitForReady("web", crashing)
		v.PushAppImage("app:1", registry.Busybox{Files: map[string]string{"moved": ""}})
		v.Registry().Close()
		v.CrashApp(42)
		assertRolledBack(crashing, "exit code 42")
		testutil.AssertContains(t, v.RunBerth("logs", "web", "--previous"), "starting crashing", "exiting with 42")

		// The rollback persists across an agent restart, a comment-only edit and a reboot.
		pid = requireSingleProcess(t, "-body=good")
		v.KillAgent()
		v.StartAgent()
		assertRolledBack(crashing, "exit code 42")
		crashing = v.SetManifest("web", "# comment\n"+unproven)
		assertRolledBack(crashing, "exit code 42")
		testutil.AssertEqual(t, "process", requireSingleProcess(t, "-body=good"), pid)
		v.StopAgent(syscall.SIGTERM)
		v.Reboot()
		v.StartAgent()
		assertRolledBack(crashing, "exit code 42")
		const launchPrefix = "Launched pod=web revision="
		testutil.AssertContains(t, v.AgentLog(), launchPrefix+good.Short())
		testutil.AssertEqual(t, "launches of the failed revision", strings.Count(v.AgentLog(), launchPrefix+crashing.Short()), 0)
	})
}

func TestRollback_PersistentData(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		newDatabaseManifest := func(body, annotations string, flags ...string) string {
			return v.ServerManifest(vm.ServerPod{
				ResponseBody: body, Flags: flags, Annotations: annotations, Container: "volumeMounts: [{name: data, mountPath: /data}]",
				Spec: fmt.Sprintf("volumes: [{name: data, hostPath: {path: %s}}]", filepath.Join(v.Dir, "data")),
			})
		}
		v.StartAgent()
		good := v.SetManifest("db", newDatabaseManifest("good", ""))
		v.WaitForReady("db", good)

		neverStarted := v.SetManifest("db", strings.Replace(newDatabaseManifest("", ""), "[/app]", "[/missing]", 1))
		testutil.AssertEqual(t, "revision", v.WaitForUpdate("db", neverStarted, pod.UpdateRolledBack).RevisionHash, good)

		crashedAfterStart := v.SetManifest("db", newDatabaseManifest("migrated", "", "-exit-after=0"))
		status := v.WaitForUpdate("db", crashedAfterStart, pod.UpdateFailed)
		testutil.AssertEqual(t, "revision", status.RevisionHash, crashedAfterStart)
		v.AssertReason(status, pod.ReasonContainerFailed, "exit code 1", "berth/rollback")

		optedIn := v.SetManifest("db", newDatabaseManifest("again", `berth/rollback: "true"`, "-exit-after=0"))
		v.WaitForUpdate("db", optedIn, pod.UpdateRolledBack)
		v.WaitForResponse(":8080/", "good")
	})
}

func TestProbes_StartupReadinessLiveness(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		revision := v.SetManifest("web", fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  hostNetwork: true
  containers:
  - name: app
    image: %s
    command: [/app]
    ports: [{name: http, containerPort: 8080}]
    startupProbe: {exec: {command: [test, -e, /started]}, periodSeconds: 1, failureThreshold: 100, timeoutSeconds: 20}
    readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 20}
    livenessProbe: {tcpSocket: {port: http}, periodSeconds: 1, timeoutSeconds: 20}
`, v.DefaultImage()))
		v.WaitForStatus("web", func(s pod.Status) bool { return !s.Ready && strings.Contains(s.Message, "startup") })
		v.ExecShell("web", "touch /started")
		v.WaitForReady("web", revision)

		// The startup probe is not repeated after an agent restart.
		v.ExecShell("web", "rm /started")
		v.KillAgent()
		v.StartAgent()
		v.WaitForReady("web", revision)

		v.WaitForResponse(":8080/unhealthy", "")
		status := v.WaitForStatus("web", func(s pod.Status) bool { return !s.Ready })
		v.AssertReason(status, pod.ReasonNotReady, "readiness", "503")
		testutil.AssertEqual(t, "restarts", status.Containers[0].RestartCount, 0)
	})
}

func TestRollback_ImageVolumeInsideEmptyDir(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		image, _ := v.PushAppImage("cache:1", registry.Busybox{Config: v1.Config{Volumes: map[string]struct{}{"/var/cache/app": {}}}})
		newCacheManifest := func(flags ...string) string {
			return v.ServerManifest(vm.ServerPod{
				Image: image, Flags: flags, Container: "volumeMounts: [{name: cache, mountPath: /var/cache}]", Spec: "volumes: [{name: cache}]",
			})
		}
		v.StartAgent()
		v.WaitForReady("web", v.SetManifest("web", newCacheManifest()))
		v.WaitForUpdate("web", v.SetManifest("web", newCacheManifest("-exit-after=0")), pod.UpdateRolledBack)
	})
}
