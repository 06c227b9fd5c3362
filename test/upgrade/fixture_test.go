//go:build linux && upgrade

package upgrade

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakesecrets"
	"berth/test/testutil/lan"
	"berth/test/testutil/load"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// The pods that the released build deploys.
const (
	webPod      pod.Name = "web"     // has a published port
	databasePod pod.Name = "db"      // has data in an image volume
	counterPod  pod.Name = "counter" // logs consecutive numbers
	workerPod   pod.Name = "worker"  // has a rolled-back update
	jobPod      pod.Name = "job"     // has finished
	artifactPod pod.Name = "shop"    // runs a p2 launchable
)

// processMarkers maps each long-running pod to a substring of the command line of its main process.
func processMarkers() map[pod.Name]string {
	return map[pod.Name]string{
		webPod:      "/app -body=web",
		databasePod: "/app -body=db",
		counterPod:  "awk BEGIN",
		workerPod:   "sleep 7001",
		artifactPod: "sleep 7002",
	}
}

// fixture is a VM on which the released build has deployed the pods above.
type fixture struct {
	*vm.VM
	peer          lan.Namespace
	databaseImage string
	// manifests has the desired manifest of each pod. That of workerPod is the one that was rolled back.
	manifests map[pod.Name]string
	// releasedStatus has each pod's last status from the released agent.
	releasedStatus map[pod.Name]pod.Status
}

// runWithReleasedBuild deploys the pods with the released build in a new sandbox, and calls body with its agent running.
func runWithReleasedBuild(t *testing.T, body func(f *fixture)) {
	t.Helper()
	vm.RunIsolated(t, func() {
		peer := lan.New(t)
		f := &fixture{
			VM:             vm.New(t),
			peer:           peer,
			manifests:      map[pod.Name]string{},
			releasedStatus: map[pod.Name]pod.Status{},
		}
		f.Binary = filepath.Join(getReleasedDir(), "core_plugin")
		f.CLIBinary = filepath.Join(getReleasedDir(), "berth")
		f.serveSecrets()
		f.StartAgent()
		f.deployPods()
		body(f)
	})
}

func (f *fixture) serveSecrets() {
	secrets := &fakesecrets.Server{}
	f.RequireNoError(secrets.AddVersion("projects/local-project/secrets/db", "secret-password"))
	f.RequireNoError(secrets.AddVersion("projects/local-project/secrets/settings", `{"TOKEN": "secret-token"}`))
	fakegoogle.Serve(f.T, map[string]http.Handler{fakesecrets.Host: secrets})
}

func (f *fixture) setManifest(name pod.Name, manifest string) pod.Hash {
	f.T.Helper()
	f.manifests[name] = manifest
	return f.SetManifest(name, manifest)
}

func (f *fixture) deployPods() {
	f.databaseImage, _ = f.PushAppImage("db:1", registry.Busybox{Config: v1.Config{Volumes: map[string]struct{}{"/data": {}}}})
	launchScript := archive.File("bin/launch", "#!/bin/sh\necho launched\nexec /bin/sleep 7002\n")
	f.RequireNoError(os.WriteFile(f.getArchivePath(), archive.Tar(launchScript), 0o644))

	f.setManifest(webPod, f.webManifest("web-1"))
	f.setManifest(databasePod, f.databaseManifest("db-1"))
	f.setManifest(counterPod, f.scriptManifest("Always",
		`exec /bin/awk 'BEGIN { for (i = 1; i <= 100000; i++) { print i; fflush(); system("usleep 20000") } }'`))
	f.setManifest(workerPod, f.scriptManifest("Always", "exec /bin/sleep 7001"))
	f.setManifest(jobPod, f.scriptManifest("Never", "echo >>/host/job-runs; echo job output"))
	f.setManifest(artifactPod, f.artifactManifest())
	for name, manifest := range f.manifests {
		f.WaitForUpdate(name, pod.ComputeHash(manifest), pod.UpdateCurrent)
	}
	f.ExecShell(databasePod, "echo released >/data/file")
	f.ExecShell(counterPod, "echo released >/scratch/file; echo released >/layer")

	goodRevision := pod.ComputeHash(f.manifests[workerPod])
	badRevision := f.setManifest(workerPod, f.scriptManifest("Always", "echo >>/host/bad-runs; exit 42"))
	f.WaitForUpdate(workerPod, badRevision, pod.UpdateRolledBack)
	f.WaitForReady(workerPod, goodRevision)

	for name := range f.manifests {
		f.releasedStatus[name] = f.WaitForStatus(name, isReadyOrSucceeded)
	}
	testutil.AssertEqual(f.T, "job runs", f.countLines("job-runs"), 1)
}

func isReadyOrSucceeded(status pod.Status) bool {
	return status.Ready || status.Phase == pod.PhaseSucceeded
}

// selectCurrentBuild makes the next agent and all further commands use the current build.
func (f *fixture) selectCurrentBuild() {
	f.Binary = vm.BinaryPath("core_plugin")
	f.CLIBinary = vm.BinaryPath("berth")
}

// countLines returns the number of lines of a file in the VM's Dir.
func (f *fixture) countLines(name string) int {
	f.T.Helper()
	content, err := os.ReadFile(filepath.Join(f.Dir, name))
	f.RequireNoError(err)
	return strings.Count(string(content), "\n")
}

// getPodPIDs returns the PID of the main process of each long-running pod.
func (f *fixture) getPodPIDs() map[pod.Name]int {
	f.T.Helper()
	pids := map[pod.Name]int{}
	for name, marker := range processMarkers() {
		pids[name] = f.WaitForProcesses(marker, 1)[0]
	}
	return pids
}

// getSupervisor returns the supervisor's PID and the path of the binary that it runs.
func (f *fixture) getSupervisor() (pid int, binary string) {
	f.T.Helper()
	var pids []int
	f.WaitForCondition("exactly one supervisor process", func() bool {
		pids = f.FindSupervisors()
		return len(pids) == 1
	})
	binary, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pids[0]))
	f.RequireNoError(err)
	return pids[0], binary
}

// startLoad starts clients of the published port, and waits until each has received expectedBody.
func (f *fixture) startLoad(expectedBody string) *load.Generator {
	f.T.Helper()
	traffic := load.Start(load.NewAllClients(f.peer, 80)...)
	f.T.Cleanup(func() { traffic.Stop() })
	f.WaitUntil(func() error { return traffic.CheckAllReceived(expectedBody) })
	return traffic
}

// waitForReleasedState waits until a pod has the desired manifest as its intent, and the update state and phase that the
// released agent reported. It asserts that the image digests are unchanged, and returns the status.
func (f *fixture) waitForReleasedState(name pod.Name) pod.Status {
	f.T.Helper()
	expected := f.releasedStatus[name]
	actual := f.WaitForStatus(name, func(status pod.Status) bool {
		return status.IntentHash == pod.ComputeHash(f.manifests[name]) && status.Update == expected.Update &&
			status.Phase == expected.Phase && status.Ready == expected.Ready
	})
	testutil.AssertEqual(f.T, string(name)+" digest", actual.Containers[0].Digest, expected.Containers[0].Digest)
	return actual
}

// assertNoNewRuns asserts that no pod has had a new run or a restart since the released agent's last status.
func (f *fixture) assertNoNewRuns() {
	f.T.Helper()
	for name, expected := range f.releasedStatus {
		actual := f.waitForReleasedState(name)
		testutil.AssertEqual(f.T, string(name)+" run number", actual.RunNumber, expected.RunNumber)
		testutil.AssertEqual(f.T, string(name)+" restart count", actual.Containers[0].RestartCount, expected.Containers[0].RestartCount)
	}
}

// assertCounterLogContinues waits for 50 more lines from counterPod, and asserts that no line is missing or repeated.
func (f *fixture) assertCounterLogContinues() {
	f.T.Helper()
	readLines := func() []string { return strings.Fields(f.RunBerth("logs", string(counterPod))) }
	lines := readLines()
	minLineCount := len(lines) + 50
	f.WaitForCondition("the counter's log to grow", func() bool {
		lines = readLines()
		return len(lines) >= minLineCount
	})
	for i, line := range lines {
		if line != strconv.Itoa(i+1) {
			f.T.Fatalf("line %d of the counter's log: got %q, expected %d", i+1, line, i+1)
		}
	}
}

func (f *fixture) assertSecrets() {
	f.T.Helper()
	testutil.AssertEqual(f.T, "secrets", f.ExecShell(counterPod, "echo $PASSWORD $(cat /run/secrets/TOKEN)"), "secret-password secret-token")
	testutil.AssertDeepEqual(f.T, f.waitForReleasedState(counterPod).SecretVersions, map[string]string{"db": "1", "settings": "1"})
}

// bootOffline shuts the VM down, and boots the current build without the registry and the artifact's archive. It asserts
// that every pod returns with its data, that the job runs once for the new boot, and that the rollback holds.
func (f *fixture) bootOffline(expectedWebBody, expectedData string) {
	f.T.Helper()
	badRunCount := f.countLines("bad-runs")
	f.StopAgent(syscall.SIGTERM)
	f.Reboot()
	f.Registry().Close()
	f.RequireNoError(os.Remove(f.getArchivePath()))
	f.selectCurrentBuild()
	f.StartAgent()

	for name, released := range f.releasedStatus {
		f.WaitForStatus(name, func(status pod.Status) bool { return status.RunNumber > released.RunNumber })
		f.waitForReleasedState(name)
	}
	f.getPodPIDs()
	f.startLoad(expectedWebBody).Stop()
	f.assertSecrets()
	testutil.AssertEqual(f.T, "image volume after the boot", testutil.NormalizeSpace(f.ExecShell(databasePod, "cat /data/file")), expectedData)
	testutil.AssertEqual(f.T, "job runs after the boot", f.countLines("job-runs"), 2)
	testutil.AssertEqual(f.T, "runs of the rolled-back revision", f.countLines("bad-runs"), badRunCount)
	testutil.AssertContains(f.T, f.RunBerth("logs", string(databasePod), "--previous"), "starting db-")
	testutil.AssertContains(f.T, f.RunBerth("events", string(workerPod)), "RolledBack")
}

// removePods deletes every pod, and waits until none of their resources is left.
func (f *fixture) removePods() {
	f.T.Helper()
	for name := range f.manifests {
		f.DeleteManifest(name)
	}
	for name := range f.manifests {
		f.WaitForRemoval(name)
	}
	f.WaitForCleanup()
}
