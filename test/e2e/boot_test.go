//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakemetadata"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// rebootGracefully stops the agent with SIGTERM, which flushes pulled images and records, then reboots and starts it.
func rebootGracefully(v *vm.VM) {
	v.StopAgent(syscall.SIGTERM)
	v.Reboot()
	v.StartAgent()
}

// newRecordingJob returns a job that appends word to a host file and then runs script, and a function that reads that
// file.
func newRecordingJob(v *vm.VM, word, script string) (manifest string, readRuns func() string) {
	return v.JobManifest("echo " + word + " >>/host/runs; " + script), func() string {
		text, _ := os.ReadFile(filepath.Join(v.Dir, "runs")) // empty before the first run
		return testutil.NormalizeSpace(string(text))
	}
}

func TestJob_RunsOncePerRevisionAndBoot(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		// The write rate limit of guest attributes would delay each berth wait.
		v.RequireNoError(v.Metadata.SetInstanceAttribute("enable-guest-attributes", "FALSE"))
		first, readRuns := newRecordingJob(v, "first", "until [ -e /host/go ]; do usleep 10000; done; echo done; exit 5")
		second, _ := newRecordingJob(v, "second", "true")
		v.StartAgent()
		v.WaitForReady("job", v.SetManifest("job", first))

		editedRevision := v.SetManifest("job", second)
		v.WaitForStatus("job", func(s pod.Status) bool { return s.IntentHash == editedRevision && s.Reason == pod.ReasonUpdateDeferred })
		v.KillAgent()
		v.StartAgent()
		v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, "go"), nil, 0o600))
		v.RunBerth("wait", "job")
		testutil.AssertEqual(t, "runs", readRuns(), "first second")
		testutil.AssertEqual(t, "first job's log", v.RunBerth("logs", "job", "--previous"), "done")

		v.WaitForUpdate("job", v.SetManifest("job", first), pod.UpdateFailed)
		v.KillAgent()
		v.KillSupervisor()
		v.StartAgent()
		_, code := v.TryBerth("wait", "job")
		testutil.AssertEqual(t, "exit code", code, 5)
		testutil.AssertEqual(t, "runs", readRuns(), "first second")

		rebootGracefully(v)
		v.TryBerth("wait", "job")
		testutil.AssertEqual(t, "runs after a boot", readRuns(), "first second first")
		v.RunBerth("restart", "job")
		v.TryBerth("wait", "job")
		testutil.AssertEqual(t, "runs after a restart", readRuns(), "first second first first")
	})
}

func TestJob_LostExitCode(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		job, readRuns := newRecordingJob(v, "once", "echo waiting; sleep 1000")
		v.StartAgent()
		v.SetManifest("job", job)
		v.WaitForLog("waiting", "job")
		v.StopAgent(syscall.SIGTERM)
		v.KillSupervisor()
		for _, pid := range vm.FindProcesses("sleep 1000") {
			_ = syscall.Kill(pid, syscall.SIGKILL) // the child may have exited with the shell
		}
		v.StartAgent()
		v.WaitForStatus("job", func(s pod.Status) bool { return s.Phase == pod.PhaseFailed })
		testutil.AssertEqual(t, "runs", readRuns(), "once")
	})
}

func TestWait_PublishesStatusBeforeReturning(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		wait := v.Command("wait", "job")
		v.RequireNoError(wait.Start())
		v.SetManifest("job", newScriptManifest(v, pod.RestartNever, "echo result; exit 3"))
		_ = wait.Wait() // exits with the job's exit code
		v.PowerOff()
		testutil.AssertEqual(t, "exit code", wait.ProcessState.ExitCode(), 3)
		published, _ := v.Metadata.GetGuestAttribute("berth/status")
		testutil.AssertContains(t, published, `"phase":"Failed"`, `"exitCode":3`)
		testutil.AssertEqual(t, "log", v.RunBerth("logs", "job"), "result")
	})
}

func TestImageTag_ResolvedAtBootAndRestart(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		proxy := v.Registry().StartProxy()
		defer proxy.Close()
		pushImage := func(script string) string {
			_, digest := v.PushAppImage("web:latest", registry.Busybox{Files: map[string]string{"run": "#!/bin/sh\n" + script}})
			return digest
		}
		waitForImage := func(text, digest string) pod.Status {
			t.Helper()
			v.WaitForResponse(":8080/", text)
			return v.WaitForStatus("web", func(s pod.Status) bool { return s.Ready && s.Containers[0].Digest == digest })
		}
		firstDigest := pushImage("exec /app -body=one")
		revision := v.SetManifest("web", strings.Replace(v.ServerManifest(vm.ServerPod{Image: proxy.Ref("web:latest")}), "[/app]", "[/run]", 1))
		v.StartAgent()
		waitForImage("one", firstDigest)

		secondDigest := pushImage("exec /app -body=two")
		v.KillAgent()
		v.StartAgent()
		waitForImage("one", firstDigest)
		v.RunBerth("restart", "web")
		waitForImage("two", secondDigest)

		thirdDigest := pushImage("exec /app -body=three")
		rebootGracefully(v)
		waitForImage("three", thirdDigest)

		proxy.SetFault(registry.Down)
		rebootGracefully(v)
		testutil.AssertContains(t, vm.ToJSON(waitForImage("three", thirdDigest).Warnings), "stored image")

		proxy.SetFault(registry.Healthy)
		pushImage("exit 1")
		rebootGracefully(v)
		v.WaitForUpdate("web", revision, pod.UpdateRolledBack)
		waitForImage("three", thirdDigest)

		fourthDigest := pushImage("exec /app -body=four")
		v.RunBerth("restart", "web")
		waitForImage("four", fourthDigest)
	})
}

func TestBoot_MetadataUnavailable(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Config = "[metadata]\nboot_wait = 1s"
		job, readRuns := newRecordingJob(v, "ran", "true")
		v.SetManifest("job", job)
		revision := v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "mine"}))
		v.StartAgent()
		v.WaitForReady("web", revision)
		v.WaitForStatus("job", func(s pod.Status) bool { return s.Phase == pod.PhaseSucceeded })

		v.Metadata.SetFault(fakemetadata.FaultUnavailable)
		rebootGracefully(v)
		v.WaitForResponse(":8080/", "mine")
		testutil.AssertEqual(t, "runs of the job", readRuns(), "ran")

		// A key that was deleted during the outage is detected afterward.
		pid := requireSingleProcess(t, "-body=mine")
		v.DeleteManifest("job")
		v.Metadata.SetFault(fakemetadata.FaultNone)
		v.WaitForRemoval("job")
		testutil.AssertEqual(t, "process", requireSingleProcess(t, "-body=mine"), pid)
		testutil.AssertEqual(t, "runs of the job", readRuns(), "ran")
	})
}

// setProductUUID sets the DMI product UUID, from which the agent identifies the machine.
func setProductUUID(v *vm.VM, uuid string) {
	const dir = "/sys/class/dmi/id"
	v.RequireNoError(syscall.Mount("tmpfs", "/sys/class", "tmpfs", 0, ""))
	v.RequireNoError(os.MkdirAll(dir, 0o755))
	v.RequireNoError(os.WriteFile(dir+"/product_uuid", []byte(uuid+"\n"), 0o400))
}

func TestBoot_ClonedDisk(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Config = "[metadata]\nboot_wait = 1s"
		setProductUUID(v, "11111111-0000-0000-0000-000000000000")
		v.StartAgent()
		v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "original"})))

		v.Metadata.SetFault(fakemetadata.FaultUnavailable)
		setProductUUID(v, "22222222-0000-0000-0000-000000000000")
		rebootGracefully(v)
		v.RunBerth("retry", "web") // returns after the pod's first reconcile
		status, err := v.GetStatus("web")
		v.RequireNoError(err)
		testutil.AssertEqual(t, "revision", status.RevisionHash, "")

		v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "clone"}))
		v.Metadata.SetFault(fakemetadata.FaultNone)
		v.WaitForResponse(":8080/", "clone")
		testutil.AssertEqual(t, "launches", strings.Count(v.AgentLog(), "Launched"), 2)
	})
}

func TestStop_PersistsAcrossEditsAndBoots(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		image, _ := v.PushAppImage("db:1", registry.Busybox{Config: v1.Config{Volumes: map[string]struct{}{"/data": {}}}})
		v.StartAgent()
		v.WaitForReady("db", v.SetManifest("db", v.ServerManifest(vm.ServerPod{Image: image, ResponseBody: "one"})))
		v.ExecShell("db", "echo kept >/data/file")
		v.RunBerth("stop", "db")
		testutil.AssertEqual(t, "processes", len(vm.FindProcesses("/app -body")), 0)

		editedRevision := v.SetManifest("db", v.ServerManifest(vm.ServerPod{Image: image, ResponseBody: "two"}))
		v.Reboot() // no graceful shutdown: the stop request must be durable when the command returns
		v.StartAgent()
		v.WaitForStatus("db", func(s pod.Status) bool { return s.IntentHash == editedRevision && s.Phase == pod.PhaseStopped })
		testutil.AssertContains(t, v.RunBerth("logs", "db"), "stopping one")
		testutil.AssertEqual(t, "processes", len(vm.FindProcesses("/app -body")), 0)

		v.RunBerth("start", "db")
		v.WaitForReady("db", editedRevision)
		testutil.AssertEqual(t, "data", v.ExecShell("db", "cat /data/file"), "kept")
	})
}
