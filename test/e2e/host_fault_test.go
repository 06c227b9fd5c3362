//go:build linux

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"berth/internal/api/supervisorapi"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

// waitForFailures waits until the first task of the only run has count failures, and returns them.
func waitForFailures(v *vm.VM, count int) (failures []supervisorapi.Exit) {
	v.WaitForCondition("the recorded failures", func() bool {
		failures = listStoredRuns(v)[0].Tasks[0].RecentFailures
		return len(failures) == count
	})
	return failures
}

func TestSupervisor_StallIsHostFault(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "one"})))
		supervisorPID := v.FindSupervisors()[0]
		v.RequireNoError(syscall.Kill(supervisorPID, syscall.SIGSTOP))
		v.CrashApp(3)
		v.WaitForProcesses("-body=one", 0)
		v.RequireNoError(syscall.Kill(supervisorPID, syscall.SIGCONT))
		v.WaitForResponse(":8080/", "one")
		v.CrashApp(4)
		failures := waitForFailures(v, 2)
		testutil.AssertEqual(t, "fault during the stall", failures[0].HostFault, "the supervisor was stalled")
		testutil.AssertEqual(t, "fault after the stall", failures[1].HostFault, "")
	})
}

func TestSupervisor_DiskFault(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		paths := v.Layout()
		scratchDir := paths.ScratchDir()
		v.RequireNoError(errors.Join(os.MkdirAll(scratchDir, 0o700), syscall.Mount("tmpfs", scratchDir, "tmpfs", 0, "size=4m,nr_inodes=1")))
		testutil.AssertContains(t, paths.DescribeDiskFault(), "is out of inodes")
		v.RequireNoError(syscall.Mount("", scratchDir, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, "nr_inodes=1000"))
		testutil.AssertContains(t, paths.DescribeDiskFault(), "is read-only")
		v.RequireNoError(syscall.Mount("", scratchDir, "", syscall.MS_REMOUNT, ""))
		testutil.AssertEqual(t, "fault of a writable disk", paths.DescribeDiskFault(), "")

		v.StartAgent()
		v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "one", Spec: "restartPolicy: Never"})))
		if err := os.WriteFile(filepath.Join(scratchDir, "filler"), make([]byte, 8<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("fill the disk: expected ENOSPC, got %v", err)
		}
		v.CrashApp(3)
		testutil.AssertEqual(t, "fault", waitForFailures(v, 1)[0].HostFault, "the disk of "+scratchDir+" is full")
	})
}
