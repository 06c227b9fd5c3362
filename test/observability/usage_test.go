//go:build linux

package observability

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"berth/internal/api/control"
	"berth/internal/api/usageapi"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

const mebibyte = 1 << 20

func runBerthJSON[T any](v *vm.VM, subcommand string, args ...string) (result T) {
	v.T.Helper()
	v.RequireNoError(json.Unmarshal([]byte(v.RunBerth(subcommand, append(args, "--json")...)), &result))
	return result
}

// formatUsagePod returns a Pod whose container "app" has containerFields. Both arguments are in YAML flow style.
func formatUsagePod(containerFields, specFields string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {annotations: {berth/deletion-grace: 0s}}\n"+
		"spec: {terminationGracePeriodSeconds: 0, containers: [{name: app, %s}], %s}\n", containerFields, specFields)
}

// serveAppArtifact returns the manifest field for an artifact that contains the app.
func serveAppArtifact(v *vm.VM) string {
	content, err := vm.BuildAppArchive()
	v.RequireNoError(err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) }))
	v.T.Cleanup(server.Close)
	return fmt.Sprintf(`artifact: {url: %s/app.tar, sha256: "%x"}`, server.URL, sha256.Sum256(content))
}

// waitForContainerUsage waits until the first container of the pod name satisfies predicate in `berth top`.
func waitForContainerUsage(v *vm.VM, name pod.Name, predicate func(usageapi.ContainerRates) bool) {
	v.T.Helper()
	v.WaitUntil(func() error {
		rates := runBerthJSON[usageapi.Rates](v, "top", string(name), "--interval=200ms")
		if len(rates.Pods) == 0 || !predicate(rates.Pods[0].Containers[0]) {
			return fmt.Errorf("unexpected usage of pod %s: %s", name, vm.ToJSON(rates))
		}
		return nil
	})
}

func TestTop(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Config = "[metrics]\nenabled = true\n"
		v.StartAgent()
		image := "image: " + v.DefaultImage()
		revisions := map[pod.Name]pod.Hash{}
		for name, containerFields := range map[pod.Name]string{
			"web":      image + ", command: [/app], ports: [{containerPort: 8080, hostPort: 8080}], resources: {limits: {memory: 256Mi}}",
			"artifact": serveAppArtifact(v) + `, command: [app, "-listen=:8081"]`,
			"busy":     image + ", command: [sh, -c, 'while :; do :; done'], resources: {limits: {cpu: 20m}}",
			// Only the child is killed in the first attempt, and the main process in the second. The third one stays.
			"leaky": image + `, resources: {limits: {memory: 32Mi}}, volumeMounts: [{name: data, mountPath: /data}], command: [sh, -c, ` +
				`'mkdir /data/1 && { tail /dev/zero; exit 1; }; mkdir /data/2 && exec tail /dev/zero; exec sleep 1000']`,
		} {
			revisions[name] = v.SetManifest(name, formatUsagePod(containerFields, "volumes: [{name: data, emptyDir: {}}]"))
		}
		for name, revision := range revisions {
			v.WaitForReady(name, revision)
		}
		v.WaitForResponse(":8080/alloc/40", "")
		v.WaitForResponse(":8081/alloc/60", "")
		waitForContainerUsage(v, "web", func(c usageapi.ContainerRates) bool {
			hasTraffic := c.Network != nil && c.Network.ReadBytes > 0 && c.Network.WriteBytes > 0
			return hasTraffic && c.MemoryBytes >= 40*mebibyte && c.MemoryLimitBytes == 256*mebibyte && c.PIDCount > 0
		})
		waitForContainerUsage(v, "artifact", func(c usageapi.ContainerRates) bool { return c.MemoryBytes >= 60*mebibyte && c.Network == nil })
		waitForContainerUsage(v, "busy", func(c usageapi.ContainerRates) bool { return c.CPUCores > 0 && c.ThrottledRatio > 0 })
		waitForContainerUsage(v, "leaky", func(c usageapi.ContainerRates) bool { return c.OOMKillCount >= 2 && c.Running })
		v.WaitUntil(func() error {
			body, _ := vm.HTTPGet(":9477/metrics")
			return checkPatterns(body, `^berth_container_oom_kills_total{container="app",pod="leaky",run="1"} [2-9]$`,
				`^berth_container_cpu_throttled_periods_total{container="app",pod="busy",run="1"} [1-9]`,
				`^berth_container_memory_bytes{container="app",pod="artifact",run="1"} [\d.]+e\+0[78]$`,
				`^berth_pod_network_transmit_bytes_total{pod="web",run="1"} [1-9]`, `^berth_disk_used_bytes{kind="artifact"} [1-9]`)
		})

		term := openTerminal(v)
		term.runTmux("resize-window", "-x", "80", "-y", "30")
		term.typeLine("b top --interval 200ms")
		term.waitForScreen(`^leaky/app: \d OOM kills$`, `PIDS\nartifact .* host .*\nweb +app +[\d.]+ +\d+Mi +256Mi .* \d+$`)
		term.runTmux("send-keys", "n")
		term.waitForScreen(`PIDS\nartifact .*\nbusy .*\nleaky .*\nweb `)
		v.KillAgent()
		term.waitForScreen(`200ms\nThe agent is not running`)
		v.StartAgent()
		term.waitForScreen(`200ms\nCPU: `, `^leaky/app: \d OOM kills$`)
		term.runTmux("send-keys", "q")
		term.waitForScreen(`^\[0\]\s*\z`)
		term.typeLine("clear; b df; stty -a | grep -o ' .\\?echo '")
		term.waitForScreen("^ echo$", `^image +[\d.]+MB +- +busy,leaky,web +\S+app:1$`, `would free nothing`)
	})
}

func findDiskItem(v *vm.VM, report usageapi.DiskReport, kind usageapi.Kind, name string) usageapi.ItemUsage {
	v.T.Helper()
	index := slices.IndexFunc(report.Items, func(item usageapi.ItemUsage) bool { return item.Kind == kind && item.Name == name })
	if index < 0 {
		v.T.Fatalf("%s %s not found in %s", kind, name, vm.ToJSON(report.Items))
	}
	return report.Items[index]
}

// measureWithDu returns the allocated bytes of dir on its own filesystem, according to du.
func measureWithDu(v *vm.VM, dir string) int64 {
	byteCount, err := strconv.ParseInt(strings.Fields(testutil.RunShell(v.T, dir, "du -sx -B1 ."))[0], 10, 64)
	v.RequireNoError(err)
	return byteCount
}

func TestDf(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.RequireNoError(os.Mkdir(v.StateDir, 0o711))
		v.RequireNoError(syscall.Mount("tmpfs", v.StateDir, "tmpfs", 0, "size=128m"))
		v.T.Cleanup(func() { _ = syscall.Unmount(v.StateDir, syscall.MNT_DETACH) }) // The mount also ends with the sandbox.
		v.Config = "[modules]\nprune = false\n[disk]\nmin_free = 1M\n"
		v.StartAgent()
		pushImage := func(name string, fileBytes int) string {
			busybox := registry.Busybox{Entries: []archive.Entry{archive.File("payload", strings.Repeat("x", fileBytes))}}
			busybox.Config.Volumes = map[string]struct{}{"/var/data": {}}
			_, err := v.Registry().Push(name, testutil.MustGet(busybox.Build()))
			v.RequireNoError(err)
			return v.Registry().Ref(name)
		}
		usedImage, oldImage := pushImage("db:2", mebibyte), pushImage("db:1", 2*mebibyte)
		deploy := func(name pod.Name, image, script string) {
			command := vm.ToJSON([]string{"sh", "-c", "fill() { head -c $1 /dev/zero >$2; }; " + script + "; echo filled; exec sleep 1000"})
			v.SetManifest(name, formatUsagePod(
				"image: "+image+", command: "+command+", volumeMounts: [{name: tmp, mountPath: /scratch}, {name: data, mountPath: /shared}]",
				"hostNetwork: true, volumes: [{name: tmp, emptyDir: {}}, {name: data, persistentVolumeClaim: {claimName: claim-"+string(name)+"}}]"))
			v.WaitForLog("filled", string(name))
		}
		deploy("db", usedImage, "fill 3145728 /shared/a; ln /shared/a /shared/b; truncate -s 1G /shared/sparse; fill 1048576 /scratch/a")
		deploy("old", oldImage, "fill 1048576 /var/data/a")
		v.DeleteManifest("old")
		v.WaitForRemoval("old")

		// A mount inside a volume is not measured, and a full disk changes nothing.
		claimDir := findDiskItem(v, runBerthJSON[usageapi.DiskReport](v, "df", "db"), usageapi.KindVolume, "claim-db").Path
		testutil.RunShell(v.T, claimDir, "mkdir mount; mount -t tmpfs other mount; head -c 1000000 /dev/zero >mount/file")
		v.ExecShell("db", "cat /dev/zero >/filler || true")
		report := runBerthJSON[usageapi.DiskReport](v, "df")
		testutil.AssertDeepEqual(v.T, report.Warnings, []string{})
		testutil.AssertEqual(v.T, "the disk is full", report.Filesystem.FreeBytes < 16*mebibyte, true)
		testutil.AssertEqual(v.T, "largest item", fmt.Sprint(report.Items[0].Kind, " ", report.Items[0].Name), "layer db/app")
		testutil.AssertEqual(v.T, "volume", findDiskItem(v, report, usageapi.KindVolume, "claim-db").Bytes, 3*mebibyte)
		testutil.AssertEqual(v.T, "emptyDir", findDiskItem(v, report, usageapi.KindEmptyDir, "db/tmp").Bytes, mebibyte)
		image := findDiskItem(v, report, usageapi.KindImage, usedImage)
		testutil.AssertDeepEqual(v.T, image.Owners, []pod.Name{"db"})
		testutil.AssertEqual(v.T, "bytes of the image's own layer", image.Bytes-image.SharedBytes, mebibyte)
		testutil.AssertEqual(v.T, "prune", report.PruneBytes, 2*mebibyte)
		testutil.AssertEqual(v.T, "prune --volumes", report.PruneVolumesBytes, mebibyte)
		testutil.AssertEqual(v.T, "bytes of all images", report.Kinds[0].Bytes, measureWithDu(v, filepath.Join(v.StateDir, "images", "layers")))

		result, err := control.NewClient(v.StateDir).Prune(v.T.Context(), control.PruneRequest{Images: true})
		v.RequireNoError(err)
		testutil.AssertDeepEqual(v.T, result.Items, []control.PruneItem{{Kind: "image", Name: oldImage, Bytes: report.PruneBytes}})
		testutil.RunShell(v.T, claimDir, "umount mount")
	})
}
