//go:build linux

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"berth/internal/platform/cgroup"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/osthread"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

func TestRemove_BlockedByMountPoint(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		manifest := v.ServerManifest(vm.ServerPod{Annotations: "berth/deletion-grace: 0s"})
		v.StartAgent()
		revision := v.SetManifest("web", manifest)
		v.WaitForReady("web", revision)
		userDataDir, mountPoint := filepath.Join(v.Dir, "user-data"), filepath.Join(v.Layout().ScratchDir(), "web.1", "mounted")
		v.RequireNoError(errors.Join(os.Mkdir(userDataDir, 0o700), os.Mkdir(mountPoint, 0o700), os.WriteFile(userDataDir+"/file", nil, 0o600)))
		v.RequireNoError(syscall.Mount(userDataDir, mountPoint, "", syscall.MS_BIND, ""))

		isBlockedOnMount := func(s pod.Status) bool {
			return s.Phase == pod.PhaseTerminating && strings.Contains(s.Message, "mounted")
		}
		v.DeleteManifest("web")
		v.WaitForStatus("web", isBlockedOnMount)
		testutil.AssertEqual(t, "processes", len(vm.FindProcesses("/app -body")), 0)

		v.SetManifest("web", manifest)
		v.WaitForReady("web", revision)
		v.KillAgent()
		v.DeleteManifest("web")
		v.StartAgent()
		v.WaitForStatus("web", isBlockedOnMount)

		_, err := os.Stat(userDataDir + "/file")
		v.RequireNoError(errors.Join(err, syscall.Unmount(mountPoint, 0)))
		v.WaitForRemoval("web")
		v.WaitForCleanup()
	})
}

func TestDrift_RepairsRunsAndRemovesOrphans(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		revision := v.SetManifest("web", v.ServerManifest(vm.ServerPod{
			ResponseBody: "one", Annotations: "berth/deletion-grace: 0s, berth/min-ready: 1s",
		}))
		v.WaitForUpdate("web", revision, pod.UpdateCurrent)

		// The OCI config that a restart needs is missing, as is its backup, so the run is recreated.
		paths := v.Layout()
		configPath := filepath.Join(paths.BundlesDir(), "web.1", "app.json")
		v.RequireNoError(errors.Join(os.Remove(configPath), os.Remove(configPath+fsutil.BackupSuffix)))
		v.CrashApp(1)
		v.WaitForStatus("web", func(s pod.Status) bool { return s.Ready && s.RunNumber == 2 })

		// The supervisor and its run files are lost while the container is still running.
		v.KillAgent()
		v.KillSupervisor()
		v.RequireNoError(os.RemoveAll(filepath.Join(paths.SupervisorDir(), "runs")))
		startInCgroup := func(path string) *exec.Cmd {
			cmd := exec.Command("sleep", "1000")
			group, err := cgroup.Load(path)
			v.RequireNoError(errors.Join(err, group.Create(cgroup.Limits{})))
			cmd.SysProcAttr = &syscall.SysProcAttr{}
			v.RequireNoError(osthread.RunOnDedicatedThread(func() error { return group.Fork(cmd.SysProcAttr, cmd.Start) }))
			return cmd
		}
		orphan, unrelated := startInCgroup(paths.CgroupPath()+"/gone.7+app+0"), startInCgroup("/unrelated")
		v.RequireNoError(os.MkdirAll(filepath.Join(paths.ScratchDir(), "gone.7", "app"), 0o700))
		v.StartAgent()
		v.WaitForStatus("web", func(s pod.Status) bool { return s.Ready && s.RunNumber == 3 })
		requireSingleProcess(t, "-body=one")
		if err := orphan.Wait(); err == nil {
			t.Error("the orphan was not killed")
		}

		v.DeleteManifest("web")
		v.WaitForRemoval("web")
		v.WaitForCleanup()
		testutil.AssertEqual(t, "unrelated process", requireSingleProcess(t, "sleep 1000"), unrelated.Process.Pid)
	})
}

func TestDrift_ReusedPID(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "one", Annotations: "berth/deletion-grace: 0s"})))
		pid := requireSingleProcess(t, "-body=one")
		v.KillAgent()
		v.KillSupervisor()
		v.RequireNoError(syscall.Kill(pid, syscall.SIGKILL))
		v.WaitUntil(func() error {
			v.RequireNoError(os.WriteFile("/proc/sys/kernel/ns_last_pid", []byte(strconv.Itoa(pid-1)), 0))
			unrelated := exec.Command("sleep", "1000")
			v.RequireNoError(unrelated.Start())
			if unrelated.Process.Pid == pid {
				return nil
			}
			return errors.Join(errors.New("the pid is not free yet"), unrelated.Process.Kill(), unrelated.Wait())
		})
		v.StartAgent()
		v.WaitForResponse(":8080/", "one")
		v.DeleteManifest("web")
		v.WaitForRemoval("web")
		testutil.AssertEqual(t, "process with the reused PID", requireSingleProcess(t, "sleep 1000"), pid)
	})
}

func TestState_CorruptRecordAndNewerFormat(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		corruptRevision := v.SetManifest("victim", v.ServerManifest(vm.ServerPod{ResponseBody: "victim"}))
		intactRevision := v.SetManifest("intact", v.ServerManifest(vm.ServerPod{ResponseBody: "intact", Port: 8081}))
		v.WaitForReady("victim", corruptRevision)
		v.WaitForReady("intact", intactRevision)
		pid := requireSingleProcess(t, "-body=intact")
		v.StopAgent(syscall.SIGTERM)
		v.RequireNoError(os.Truncate(filepath.Join(v.Layout().RecordsDir(), "victim.json"), 100))
		v.StartAgent()
		v.WaitForReady("victim", corruptRevision)
		requireSingleProcess(t, "-body=victim")
		testutil.AssertContains(t, v.RunBerth("events", "victim"), "damaged")

		v.StopAgent(syscall.SIGTERM)
		v.RequireNoError(os.WriteFile(filepath.Join(v.StateDir, "format.json"), []byte(`{"format": 2}`), 0o600))
		agent := exec.Command(v.Binary, append([]string{"run"}, v.PrepareArgs()...)...)
		output, _ := agent.CombinedOutput()
		testutil.AssertEqual(t, "exit code", agent.ProcessState.ExitCode(), 1)
		testutil.AssertContains(t, string(output), "format 2", "newer Berth")
		testutil.AssertEqual(t, "process", requireSingleProcess(t, "-body=intact"), pid)
	})
}
