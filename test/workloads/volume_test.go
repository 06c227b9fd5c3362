//go:build linux

package workloads

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/hungfs"
	"berth/test/testutil/registry"
)

// formatVolumePod returns a Pod with one container. container and spec are additional entries, in YAML flow style.
func formatVolumePod(containerName, image, container, spec string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {annotations: {berth/deletion-grace: 0s, berth/min-ready: 0s}}
spec: {hostNetwork: true, containers: [{name: %s, image: REGISTRY/%s, command: IDLE, %s}], %s}
`, containerName, image, container, spec)
}

// waitForVolumeWarning returns the pod's first warning that contains text.
func (f fixture) waitForVolumeWarning(name pod.Name, text string) string {
	f.T.Helper()
	hasText := func(warning string) bool { return strings.Contains(warning, text) }
	status := f.WaitForStatus(name, func(s pod.Status) bool { return slices.ContainsFunc(s.Warnings, hasText) })
	return status.Warnings[slices.IndexFunc(status.Warnings, hasText)]
}

func TestVolumes_ImageVolumes(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		for _, version := range []string{"1", "2", "3"} {
			f.pushImage("site:"+version, registry.Busybox{
				Config: v1.Config{Volumes: map[string]struct{}{"/srv": {}, "/tmp": {}}, WorkingDir: "/srv/work"},
				Files:  map[string]string{"/srv/index": version},
			})
		}
		deploy := func(name pod.Name, container, version, extra string) {
			f.deployPod(name, formatVolumePod(container, "site:"+version, "volumeMounts: [{name: cache, mountPath: /srv/var/cache}], "+extra,
				"volumes: [{name: cache, emptyDir: {}}]"))
		}
		const listScript = "grep -r '' /srv /tmp | sort; grep -c /srv/var/cache /proc/mounts"
		f.StartAgent()
		deploy("site", "web", "1", "")
		f.ExecShell("site", "echo temporary >/tmp/f")

		// The released version kept no record of the seed.
		f.runOnHost("rm -r state/volumes/seeds")
		deploy("site", "web", "2", "lifecycle: {preStop: {exec: {command: [sh, -c, 'echo saved >/srv/state']}}}")
		f.assertInContainer("site", "web", expectedOutputs{listScript: "/srv/index:2 1"})

		// The first write happens after the next run has been created.
		deploy("site", "renamed", "3", "")
		f.assertInContainer("site", "renamed", expectedOutputs{listScript: "/srv/index:2 /srv/state:saved 1"})
		f.KillAgent()
		f.StartAgent()
		volumeDir := regexp.MustCompile(`move (\S+) away`).FindStringSubmatch(f.waitForVolumeWarning("site", "has been written to"))[1]
		f.RunBerth("stop", "site")
		f.runOnHost("mv " + volumeDir + " backup")
		f.RunBerth("start", "site")
		f.WaitForStatus("site", func(s pod.Status) bool { return s.Ready && len(s.Warnings) == 0 })
		f.assertInContainer("site", "renamed", expectedOutputs{listScript + "; echo row >/srv/db": "/srv/index:3 1"})

		f.DeleteManifest("site")
		deploy("site2", "renamed", "3", "")
		f.waitForVolumeWarning("site2", volumeDir)
		f.WaitForRemoval("site")
		f.RunBerth("prune", "--volumes", "site")
		f.WaitForStatus("site2", func(s pod.Status) bool { return len(s.Warnings) == 0 })
	})
}

func TestVolumes_RecursiveReadOnly(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.runOnHost("mkdir -p /mnt/disks/a/b; mount -t tmpfs t /mnt/disks/a/b; touch /mnt/file")
		f.StartAgent()
		f.deployPod("reader", formatVolumePod("app", "box:1", `volumeMounts: [
			{name: host, mountPath: /host, readOnly: true}, {name: host, mountPath: /sub, subPath: a, readOnly: true},
			{name: scratch, mountPath: /host/scratch}, {name: file, mountPath: /file, readOnly: true}]`, `volumes: [
			{name: host, hostPath: {path: /mnt/disks}}, {name: file, hostPath: {path: /mnt/file}}, {name: scratch, emptyDir: {}}]`))
		f.assertInContainer("reader", "app", expectedOutputs{
			"touch /host/f": "~Read-only", "touch /host/a/b/f": "~Read-only", "touch /sub/b/f": "~Read-only", "touch /file": "~Read-only",
			"touch /host/scratch/f": "",
		})
		f.runOnHost("touch /mnt/disks/a/b/f")
	})
}

func TestVolumes_HostPathsAndClaims(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		hungfs.Mount(f.T, "/mnt/bucket")
		f.StartAgent()
		formatPod := func(mount, source, spec string) string {
			const env = "env: [{name: TENANT, value: north}, {name: EMPTY}], "
			return formatVolumePod("app", "box:1", env+"volumeMounts: [{name: v, mountPath: /v, "+mount+"}]",
				"volumes: [{name: v, "+source+"}], "+spec)
		}
		const claim = "persistentVolumeClaim: {claimName: orders}"
		f.declarePod("hung", formatPod("", "hostPath: {path: /mnt/bucket}", ""))
		f.declarePod("empty", formatPod(`subPathExpr: "$(EMPTY)"`, "emptyDir: {}", ""))
		f.declarePod("unknown", formatPod(`subPathExpr: "$(TENNANT)"`, "emptyDir: {}", ""))
		f.deployPod("socket", formatPod("", "hostPath: {path: /mnt/docker.sock}", ""))
		f.deployPod("restarting", formatPod("", "hostPath: {path: /mnt/later}", ""))
		hungfs.Mount(f.T, "/mnt/later")
		f.TryBerth("exec", "restarting", "--", "kill", "1") // The runtime blocks when it creates the next container.
		f.deployPod("writer", formatPod(`subPathExpr: "$(TENANT)"`, claim, "securityContext: {runAsUser: 70, fsGroup: 77}"))
		f.deployPod("reader", formatPod("", "persistentVolumeClaim: {claimName: orders, readOnly: true}", ""))

		f.ExecShell("writer", "echo order >/v/f")
		f.assertInContainer("reader", "app", expectedOutputs{"stat -c %u:%g /v/north/f": "70:77", "touch /v/f": "~Read-only"})
		f.waitForVolumeWarning("socket", "/mnt/docker.sock")
		f.runOnHost("test ! -e /mnt/docker.sock")
		for name, variable := range map[pod.Name]string{"empty": "EMPTY", "unknown": "TENNANT"} {
			f.AssertReason(f.waitForMessage(name, variable), pod.ReasonVolumeFailed)
		}
		f.waitForMessage("hung", `mounted at "/mnt/bucket" does not respond`)
		f.waitForVolumeWarning("restarting", `mounted at "/mnt/later" does not respond`)

		removed := []pod.Name{"hung", "restarting", "empty", "unknown", "writer"}
		for _, name := range removed {
			f.DeleteManifest(name)
		}
		for _, name := range removed {
			f.WaitForRemoval(name)
		}
		f.RunBerth("stop", "reader")
		f.RunBerth("prune", "--volumes")
		f.assertOnHost(expectedOutputs{"cat state/volumes/named/orders/north/f": "order"})
		f.DeleteManifest("reader")
		f.WaitForRemoval("reader")
		testutil.AssertContains(f.T, f.RunBerth("prune", "--volumes"), "orders")
		f.assertOnHost(expectedOutputs{"ls state/volumes/named": ""})
	})
}
