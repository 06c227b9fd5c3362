//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/gpg"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

const shortProofAnnotations = "berth/min-ready: 1s, berth/deletion-grace: 0s"

func listHistoryEntries(v *vm.VM, name string) []pod.HistoryEntry {
	v.T.Helper()
	var entries []pod.HistoryEntry
	v.RequireNoError(json.Unmarshal([]byte(v.RunBerth("history", name, "--json")), &entries))
	return entries
}

// assertBerthFails runs berth, and checks that it exits with code 1 and prints each of substrings.
func assertBerthFails(v *vm.VM, args []string, substrings ...string) {
	v.T.Helper()
	output, code := v.TryBerth(args[0], args[1:]...)
	testutil.AssertEqual(v.T, "exit code with output "+output, code, 1)
	testutil.AssertContains(v.T, output, substrings...)
}

// assertServedNow checks the response of the pod web without waiting, because the preceding command has waited.
func assertServedNow(v *vm.VM, expected string) {
	v.T.Helper()
	body, err := vm.HTTPGet(":8080/")
	v.RequireNoError(err)
	testutil.AssertEqual(v.T, "response", body, expected)
}

func TestHistory_RollbackAndRetry(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		oldKey, newKey := gpg.New(v.T, "Old <old@example.com>"), gpg.New(v.T, "New <new@example.com>")
		keyringPath := gpg.WriteKeyring(v.T, oldKey, newKey)
		v.Config = "[trust]\nkeyring = " + keyringPath + "\n"
		v.StartAgent()

		// The revisions share one tag, so only a digest identifies the image of each.
		var manifests, digests []string
		for i, key := range []*gpg.Key{oldKey, newKey, newKey} {
			version := fmt.Sprint("v", i+1)
			image, digest := v.PushAppImage("app:latest", registry.Busybox{Files: map[string]string{"version": version}})
			manifest := key.Clearsign(v.ServerManifest(vm.ServerPod{Image: image, ResponseBody: version, Annotations: shortProofAnnotations}))
			v.WaitForUpdate("web", v.SetManifest("web", manifest), pod.UpdateCurrent)
			manifests = append(manifests, manifest)
			digests = append(digests, digest)
		}
		assertHistory := func() {
			v.T.Helper()
			entries := listHistoryEntries(v, "web")
			for i, manifest := range manifests {
				testutil.AssertEqual(v.T, "digest", entries[i].Images[0].Digest, digests[i])
				shown := testutil.MustGet(v.Command("history", "web", fmt.Sprint("--show=", i+1)).Output())
				testutil.AssertEqual(v.T, "manifest", string(shown), manifest)
			}
		}
		assertHistory()
		testutil.AssertContains(v.T, v.RunBerth("history", "web"), "Proven (current)", digests[0][:19], digests[2][:19])
		testutil.AssertContains(v.T, v.RunBerth("events", "web"), digests[0][:19], digests[2][:19])
		testutil.AssertContains(v.T, v.RunBerth("status", "web"), "Overlap:", "hostNetwork", "Rollback:")
		testutil.AssertContains(v.T, v.RunBerth("retry", "web"), "nothing to retry")
		assertBerthFails(v, []string{"rollback", "web", "--to=3"}, "already deployed")
		assertBerthFails(v, []string{"history", "web", "--show=9"}, "not in the history")

		testutil.AssertContains(v.T, v.RunBerth("rollback", "web"), "web rolled back to revision 2")
		assertServedNow(v, "v2")

		// The image of revision 1 is pulled again by digest.
		testutil.AssertContains(v.T, v.RunBerth("prune"), "image")
		v.RunBerth("rollback", "web", "--to=1")
		assertServedNow(v, "v1")
		assertFirstRevisionHolds := func() {
			v.T.Helper()
			v.WaitForReady("web", pod.ComputeHash(manifests[0]))
			v.AssertReason(v.WaitForUpdate("web", pod.ComputeHash(manifests[2]), pod.UpdateRolledBack), pod.ReasonRollbackRequested)
			assertServedNow(v, "v1")
			testutil.AssertEqual(v.T, "image", v.ExecShell("web", "cat /version"), "v1")
			assertHistory()
		}
		assertFirstRevisionHolds()
		pid := requireSingleProcess(v.T, "-body=v1")
		v.KillAgent()
		v.StartAgent()
		assertFirstRevisionHolds()
		testutil.AssertEqual(v.T, "process after an agent restart", requireSingleProcess(v.T, "-body=v1"), pid)
		v.StopAgent(syscall.SIGTERM)
		v.Reboot()
		v.StartAgent()
		assertFirstRevisionHolds()

		testutil.AssertContains(v.T, v.RunBerth("retry", "web", "--wait"), "web is Current")
		assertServedNow(v, "v3")

		oldKey.Revoke()
		v.RequireNoError(os.WriteFile(keyringPath, []byte(oldKey.Export()+newKey.Export()), 0o600))
		pid = requireSingleProcess(v.T, "-body=v3")
		assertBerthFails(v, []string{"rollback", "web", "--to=1"}, "revision 1", "revoked")
		testutil.AssertEqual(v.T, "process after a refused rollback", requireSingleProcess(v.T, "-body=v3"), pid)

		// A stored manifest needs no registry if its image is stored.
		v.Registry().Close()
		v.RunBerth("rollback", "web", "--to=2")
		assertServedNow(v, "v2")

		v.DeleteManifest("web")
		v.WaitForRemoval("web")
		paths, _ := filepath.Glob(filepath.Join(v.StateDir, "history", "*")) // the pattern is well formed
		testutil.AssertEqual(v.T, "history of the removed pod", len(paths), 0)
	})
}

// newGatedManifest returns a pod with persistent data that exits unless the file gate exists in the VM's Dir.
func newGatedManifest(v *vm.VM, gate, annotations string) string {
	script := fmt.Sprintf("[ -e /host/%[1]s ] || exit 7; exec /app -body=%[1]s", gate)
	manifest := v.ScriptManifest(vm.ScriptPod{Script: script, MountHostDir: true})
	return strings.Replace(manifest, "berth/deletion-grace: 0s", shortProofAnnotations+annotations, 1)
}

func TestHistory_FailuresWithPersistentData(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		openGate := func(gate string) { v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, gate), nil, 0o644)) }
		openGate("v1")
		v.StartAgent()
		v.WaitForUpdate("web", v.SetManifest("web", newGatedManifest(v, "v1", "")), pod.UpdateCurrent)
		assertBerthFails(v, []string{"rollback", "web"}, "no proven revision")

		v.WaitForUpdate("web", v.SetManifest("web", newGatedManifest(v, "v2", "")), pod.UpdateFailed)
		v.WaitForCondition("a crash loop in berth status", func() bool {
			return strings.Contains(v.RunBerth("status"), "sh is in a crash loop; next restart in")
		})
		testutil.AssertContains(v.T, v.RunBerth("history", "web"), "Failed (current)", "exit code 7")
		assertBerthFails(v, []string{"retry", "web", "--wait"}, "Failed", "exit code 7")

		testutil.AssertContains(v.T, v.RunBerth("rollback", "web"), "warning:", "persistent data", "rolled back to revision 1")
		assertServedNow(v, "v1")

		openGate("v2")
		v.RunBerth("retry", "web", "--wait")
		assertServedNow(v, "v2")

		v.RequireNoError(os.Remove(filepath.Join(v.Dir, "v1")))
		assertBerthFails(v, []string{"rollback", "web", "--to=1"}, "the rollback failed", "exit code 7")
		v.WaitForResponse(":8080/", "v2")
	})
}

func TestHistory_IsTrimmedAndSurvivesCorruptFile(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		var hashes []pod.Hash
		deployVersion := func(version int) {
			manifest := v.ServerManifest(vm.ServerPod{ResponseBody: fmt.Sprint("v", version), Annotations: "berth/min-ready: 0s"})
			hashes = append(hashes, v.SetManifest("web", manifest))
			v.WaitForUpdate("web", hashes[version-1], pod.UpdateCurrent)
		}
		for version := 1; version <= pod.MaxHistoryEntries+2; version++ {
			deployVersion(version)
		}
		historyDir := filepath.Join(v.StateDir, "history", "web")
		v.WaitForCondition("the oldest manifests to be deleted", func() bool {
			var stored []pod.Hash
			for _, entry := range testutil.MustGet(os.ReadDir(historyDir)) {
				stored = append(stored, pod.Hash(entry.Name()))
			}
			return slices.Equal(stored, slices.Sorted(slices.Values(hashes[2:])))
		})
		v.RequireNoError(os.WriteFile(filepath.Join(historyDir, string(hashes[4])), []byte("corrupt"), 0o600))
		v.Reboot()
		v.StartAgent()
		deployVersion(pod.MaxHistoryEntries + 3)
		assertBerthFails(v, []string{"rollback", "web", "--to=5"}, "corrupt", "--to N")
		v.RunBerth("rollback", "web", "--to=6")
		assertServedNow(v, "v6")
	})
}

func TestDev_SavingRolledBackFileRetries(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		manifestPath, outputPath := filepath.Join(v.Dir, "berth-pod-web.yaml"), filepath.Join(v.Dir, "output")
		saveManifest := func(gate string) pod.Hash {
			manifest := newGatedManifest(v, gate, `, berth/rollback: "true"`)
			v.RequireNoError(os.WriteFile(manifestPath, []byte(manifest), 0o644))
			return pod.ComputeHash(manifest)
		}
		v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, "v1"), nil, 0o644))
		first := saveManifest("v1")
		output := testutil.MustGet(os.Create(outputPath))
		defer output.Close()
		dev := exec.Command(v.CLIBinary, "dev", "--state-dir="+v.StateDir, manifestPath)
		dev.Env = append(os.Environ(), "PATH="+filepath.Dir(v.Binary)+":"+os.Getenv("PATH")) // A race build has its own directory.
		dev.Stdout = output
		dev.Stderr = output
		v.RequireNoError(dev.Start())
		defer func() { v.RequireNoError(errors.Join(dev.Process.Signal(syscall.SIGINT), dev.Wait())) }()

		v.WaitForUpdate("web", first, pod.UpdateCurrent)
		v.WaitForUpdate("web", saveManifest("v2"), pod.UpdateRolledBack)
		v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, "v2"), nil, 0o644))
		v.WaitForUpdate("web", saveManifest("v2"), pod.UpdateCurrent)
		assertServedNow(v, "v2")
		testutil.AssertContains(v.T, string(testutil.MustGet(os.ReadFile(outputPath))), "saved again; retrying", "Overlap:  no", "sh uses ")
	})
}
