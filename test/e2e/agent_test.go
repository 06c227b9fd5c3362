//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"berth/internal/metadata"
	"berth/internal/platform/cgroup"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakeguestagent"
	"berth/test/testutil/vm"
)

func TestPlugin_SurvivesGuestAgentRestart(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		// Emulate the guest agent's systemd unit: a cgroup that is killed as a whole, and NOTIFY_SOCKET.
		unit, err := cgroup.Load("/guest-agent")
		v.RequireNoError(err)
		v.RequireNoError(unit.CreateAndJoin())
		options := fakeguestagent.Options{Binary: v.Binary, Args: v.PrepareArgs(), Env: append(v.Environ(), "NOTIFY_SOCKET=/run/notify")}
		plugin := fakeguestagent.Launch(t, options)
		rootCgroup, err := cgroup.Load("/")
		v.RequireNoError(err)
		rootCgroup.JoinExisting()
		v.RequireNoError(os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", plugin.Process.Pid), []byte("500"), 0))

		plugin.Start()
		plugin.Start()
		plugin.WaitForEarlyStage()
		revision := v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "one"}))
		v.WaitForReady("web", revision)
		status := plugin.GetStatus("")
		testutil.AssertEqual(t, "revision", status.Pods["web"].RevisionHash, revision)
		expectedStages := map[string]string{
			"state": "early", "host": "early", "trust": "early", "adopt": "early",
			"pods": "late", "logs": "late", "control": "late",
		}
		for id, stage := range expectedStages {
			testutil.AssertEqual(t, id+" stage", status.Modules[id].Stage, stage)
			testutil.AssertEqual(t, id+" status", status.Modules[id].Status, "succeeded")
		}
		if status.Modules["pods"].ReconcileCount == 0 || status.Modules["health"].ReconcileCount == 0 {
			t.Errorf("expected reconciles for the modules pods and health, got %s", vm.ToJSON(status.Modules))
		}
		inherited := v.ExecShell("web", "cat /proc/1/oom_score_adj; tr '\\0' '\\n' </proc/1/environ | grep NOTIFY; true")
		testutil.AssertEqual(t, "oom_score_adj of a BestEffort pod, and inherited environment", inherited, "1000")

		pid, supervisors := requireSingleProcess(t, "-body=one"), vm.ToJSON(v.FindSupervisors())
		plugin.Stop(true)
		v.RequireNoError(unit.Kill())
		plugin = fakeguestagent.Launch(t, options)
		plugin.Start()
		plugin.WaitForEarlyStage()
		v.WaitForReady("web", revision)
		testutil.AssertEqual(t, "process", requireSingleProcess(t, "-body=one"), pid)
		testutil.AssertEqual(t, "supervisor PIDs", vm.ToJSON(v.FindSupervisors()), supervisors)
	})
}

func TestStatus_PublishedToGuestAttribute(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		revision := v.SetManifest("web", v.ServerManifest(vm.ServerPod{}))
		v.StartAgent()
		v.WaitUntil(func() error {
			text, _ := v.Metadata.GetGuestAttribute(metadata.StatusAttribute)
			var report pod.Report
			if err := json.Unmarshal([]byte(text), &report); err != nil {
				return err
			}
			if len(report.Pods) != 1 || report.Pods[0].Update != pod.UpdateCurrent ||
				report.Pods[0].RevisionHash != revision || report.BootID == "" {
				return errors.New(text)
			}
			return nil
		})
		if writes := len(v.Metadata.GuestWriteTimes()); writes > 6 {
			t.Errorf("guest attribute writes for one deploy: got %d, expected at most 6", writes)
		}
		testutil.AssertContains(t, v.RunBerth("status", "--json"), string(revision), `"initType"`, `"exitCode"`)
	})
}

func TestAgent_OnePerStateDirectory(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		second := exec.Command(v.Binary, append([]string{"run"}, v.PrepareArgs()...)...)
		output, _ := second.CombinedOutput()
		testutil.AssertEqual(t, "exit code", second.ProcessState.ExitCode(), 1)
		testutil.AssertContains(t, string(output), "another agent", v.StateDir)

		otherVM := vm.New(t)
		otherVM.StartAgent()
		v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "first"})))
		otherPod := vm.ServerPod{ResponseBody: "second", Port: 8081, Annotations: "berth/deletion-grace: 0s"}
		otherVM.WaitForReady("web", otherVM.SetManifest("web", v.ServerManifest(otherPod)))
		pid := requireSingleProcess(t, "-body=first")
		otherVM.DeleteManifest("web")
		otherVM.WaitForRemoval("web")
		otherVM.StopAgent(syscall.SIGTERM)
		otherVM.WaitForCondition("the idle supervisor to exit", func() bool { return len(otherVM.FindSupervisors()) == 0 })
		testutil.AssertEqual(t, "process", requireSingleProcess(t, "-body=first"), pid)
	})
}

func TestAgent_MissingRuntime(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		runtime := filepath.Join(v.Dir, "runc")
		v.Config = "[runtime]\npath = " + runtime + "\n[modules]\nprune = false"
		revision := v.SetManifest("web", v.ServerManifest(vm.ServerPod{}))
		v.StartAgent()
		testutil.AssertContains(t, v.WaitForUpdate("web", revision, pod.UpdateRetrying).Message, runtime)
		report, err := v.GetReport()
		v.RequireNoError(err)
		modules := map[string]string{}
		for _, module := range report.Modules {
			modules[module.ID] = module.Status
		}
		testutil.AssertEqual(t, "host", modules["host"], "failed")
		testutil.AssertEqual(t, "prune", modules["prune"], "skipped")

		installed, err := exec.LookPath("runc")
		v.RequireNoError(errors.Join(err, os.Symlink(installed, runtime)))
		v.WaitForReady("web", revision)
	})
}

func TestListModules(t *testing.T) {
	output, err := exec.Command(vm.BinaryPath("core_plugin"), "--listmodules").Output()
	if err != nil {
		t.Fatal(err)
	}
	const expected = "state host trust images artifacts konlet adopt pods health secrets network volumes p2 logs hooks " +
		"prune autoupdate status shutdown consul usage metrics control"
	var ids []string
	for line := range strings.Lines(string(output)) {
		ids = append(ids, strings.TrimSuffix(strings.Fields(line)[0], ":"))
	}
	testutil.AssertEqual(t, "modules", strings.Join(ids, " "), expected)
}
