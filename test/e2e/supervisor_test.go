//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/state/layout"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

// newScriptManifest returns a Pod that runs script and has no termination grace period.
func newScriptManifest(v *vm.VM, restart pod.RestartPolicy, script string) string {
	return v.ScriptManifest(vm.ScriptPod{Script: script, Spec: "terminationGracePeriodSeconds: 0, restartPolicy: " + string(restart)})
}

func TestSupervisor_RestartPolicies(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		const succeedOnThirdAttempt = `echo x >>/scratch/tries; echo x >>/layer
			echo layer has $(wc -l </layer); [ $(wc -l </scratch/tries) -ge 3 ]`
		v.SetManifest("on-failure", newScriptManifest(v, pod.RestartOnFailure, succeedOnThirdAttempt))
		v.SetManifest("never", newScriptManifest(v, pod.RestartNever, "exit 7"))
		v.SetManifest("always", newScriptManifest(v, pod.RestartAlways, "exit 0"))

		status := v.WaitForStatus("on-failure", func(s pod.Status) bool { return s.Phase == pod.PhaseSucceeded })
		testutil.AssertEqual(t, "restarts", status.Containers[0].RestartCount, 2)
		testutil.AssertEqual(t, "update", status.Update, pod.UpdateCurrent)
		testutil.AssertEqual(t, "log", v.RunBerth("logs", "on-failure"), "layer has 1\nlayer has 1\nlayer has 1")

		status = v.WaitForStatus("never", func(s pod.Status) bool { return s.Phase == pod.PhaseFailed })
		testutil.AssertEqual(t, "exit code", *status.Containers[0].ExitCode, 7)
		testutil.AssertEqual(t, "restarts", status.Containers[0].RestartCount, 0)

		// Without a rollback target, a failing pod is restarted with backoff.
		status = v.WaitForStatus("always", func(s pod.Status) bool { return len(s.Containers) > 0 && s.Containers[0].RestartCount >= 4 })
		testutil.AssertEqual(t, "update", status.Update, pod.UpdateFailed)
		if restarts := status.Containers[0].RestartCount; restarts > 12 {
			t.Errorf("restart count: got %d, expected at most 12", restarts)
		}
	})
}

func TestSupervisor_PodSurvivesAgentAndSupervisor(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		revision := v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "one", Annotations: "berth/min-ready: 1s"}))
		v.WaitForUpdate("web", revision, pod.UpdateCurrent)

		// The supervisor restarts the container while no agent is running.
		v.KillAgent()
		v.CrashApp(3)
		v.WaitForResponse(":8080/", "one")
		pid := requireSingleProcess(t, "-body=one")

		// The container survives the supervisor. The next supervisor is not its parent, but still restarts it.
		v.KillSupervisor()
		v.WaitForResponse(":8080/", "one")
		v.StartAgent()
		status := v.WaitForReady("web", revision)
		testutil.AssertEqual(t, "process", requireSingleProcess(t, "-body=one"), pid)
		testutil.AssertEqual(t, "exit code", *status.Containers[0].ExitCode, 3)
		v.WaitForCondition("a supervisor", func() bool { return len(v.FindSupervisors()) > 0 })
		v.RequireNoError(syscall.Kill(pid, syscall.SIGKILL))
		status = v.WaitForStatus("web", func(s pod.Status) bool { return s.Ready && s.Containers[0].RestartCount == 2 })
		testutil.AssertEqual(t, "update", status.Update, pod.UpdateCurrent)

		// SIGTERM to the agent and the supervisor does not stop the pod either.
		pid = requireSingleProcess(t, "-body=one")
		v.StopAgent(syscall.SIGTERM)
		v.RequireNoError(syscall.Kill(v.FindSupervisors()[0], syscall.SIGTERM))
		v.StartAgent()
		v.WaitForReady("web", revision)
		testutil.AssertEqual(t, "process", requireSingleProcess(t, "-body=one"), pid)
	})
}

func TestSupervisor_LiveUpgrade(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		program, err := os.ReadFile(v.Binary)
		v.RequireNoError(err)
		v.Binary = filepath.Join(v.Dir, "core_plugin")
		installBinary := func() {
			v.RequireNoError(errors.Join(os.WriteFile(v.Binary+".new", program, 0o755), os.Rename(v.Binary+".new", v.Binary)))
		}
		installBinary()
		v.StartAgent()
		const counterScript = `i=0; while [ ! -e /scratch/end ]; do i=$((i+1)); echo $i; usleep 500; done; echo end; exit 9`
		v.WaitForReady("job", v.SetManifest("job", newScriptManifest(v, pod.RestartNever, counterScript)))
		supervisorPID := v.FindSupervisors()[0]
		for range 3 {
			v.KillAgent()
			installBinary()
			v.StartAgent()
			binary, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", supervisorPID))
			v.RequireNoError(err)
			testutil.AssertEqual(t, "supervisor binary", binary, v.Binary)
		}
		v.TryBerth("exec", "job", "--", "touch", "/scratch/end") // may be killed when the container exits
		_, code := v.TryBerth("wait", "job")
		testutil.AssertEqual(t, "exit code", code, 9)
		lines := strings.Split(v.RunBerth("logs", "job"), "\n")
		testutil.AssertEqual(t, "last line", lines[len(lines)-1], "end")
		for i, line := range lines[:len(lines)-1] {
			if line != strconv.Itoa(i+1) {
				t.Fatalf("log line %d: got %q, expected %d", i+1, line, i+1)
			}
		}
	})
}

func TestSupervisor_KillLosesNoLogLines(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		const lines, kills = 3_000_000, 8
		v.Config = "[logs]\nmax_size = 1G"
		v.StartAgent()
		v.SetManifest("job", newScriptManifest(v, pod.RestartNever, fmt.Sprint("seq ", lines)))
		for kill := range int64(kills) {
			// Each stored line is over 40 bytes, and the pod cannot be ahead of the log by more than the FIFO's capacity.
			minLogSize := (kill + 1) * 40 * lines / (kills + 1)
			v.WaitForCondition("the log to grow", func() bool { return fsutil.GetTreeSize(layout.LogsDir(v.StateDir)) > minLogSize })
			v.KillSupervisor()
		}
		v.WaitForCondition("the last line", func() bool { return v.RunBerth("logs", "job", "--tail=1") == strconv.Itoa(lines) })
		next := 1
		for line := range strings.SplitSeq(v.RunBerth("logs", "job"), "\n") {
			if line == strconv.Itoa(next) {
				next++
			}
		}
		testutil.AssertEqual(t, "first missing line", next, lines+1)
	})
}

func TestSupervisor_LogSizeLimit(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Config = "[logs]\nmax_size = 1M"
		v.StartAgent()
		v.SetManifest("job", newScriptManifest(v, pod.RestartNever, "seq 500000"))
		v.WaitForStatus("job", func(s pod.Status) bool { return s.Phase == pod.PhaseSucceeded })
		testutil.AssertEqual(t, "tail", v.RunBerth("logs", "job", "--tail=1"), "500000")
		var size int64
		v.RequireNoError(filepath.WalkDir(layout.LogsDir(v.StateDir), func(_ string, entry fs.DirEntry, err error) error {
			if info, _ := entry.Info(); err == nil && info.Mode().IsRegular() {
				size += info.Size()
			}
			return err
		}))
		if size > 1<<20 || size < 1<<18 {
			t.Errorf("log size: got %d bytes, expected between 256 KiB and 1 MiB", size)
		}
	})
}

func TestSupervisor_KillsAfterGracePeriod(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{
			ResponseBody: "ignores-term", Flags: []string{"-ignore-term"}, Annotations: "berth/stop-grace: 10s",
			Container: `lifecycle: {preStop: {exec: {command: [sh, -c, "echo preStop >/proc/1/fd/1"]}}}`,
		})))
		v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "next"}))
		v.WaitForLog("stopping", "web", "--run=1")
		v.KillAgent() // the supervisor completes the stop without the agent
		v.WaitForProcesses("-body=ignores-term", 0)
		v.StartAgent()
		v.WaitForResponse(":8080/", "next")
		testutil.AssertEqual(t, "log", v.RunBerth("logs", "web", "--previous"), "starting ignores-term\npreStop\nstopping ignores-term")
	})
}

// An OCI runtime changes the owner of a container's stdio files to its user, which must not affect host files.
func TestSupervisor_PreservesStdioFileOwner(t *testing.T) {
	vm.RunWithEachRuntime(t, func(v *vm.VM) {
		null, output := filepath.Join(v.Dir, "null"), filepath.Join(v.Dir, "output")
		v.RequireNoError(errors.Join(syscall.Mknod(null, syscall.S_IFCHR, 1<<8|3), os.Chmod(null, 0o666)))
		v.RequireNoError(syscall.Mount(null, os.DevNull, "", syscall.MS_BIND, ""))
		v.StartAgent()
		v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{
			Container: `securityContext: {runAsUser: 1234}, startupProbe: {exec: {command: ["true"]}, timeoutSeconds: 20}`,
		})))
		file, err := os.Create(output)
		v.RequireNoError(err)
		defer file.Close()
		cmd := v.Command("exec", "web", "--", "sh", "-c", "cat; stat -L -c %F /proc/1/fd/0 >&2")
		cmd.Stdout = file
		cmd.Stderr = file
		v.RequireNoError(cmd.Run())
		text, err := os.ReadFile(output)
		v.RequireNoError(err)
		testutil.AssertEqual(v.T, "container stdin type", string(text), "character special file\n")
		for _, path := range []string{null, output} {
			var stat syscall.Stat_t
			v.RequireNoError(syscall.Stat(path, &stat))
			testutil.AssertEqual(v.T, "owner of "+path, stat.Uid, 0)
		}
	})
}
