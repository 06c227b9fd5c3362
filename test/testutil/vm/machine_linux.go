package vm

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/cgroup"
	"berth/internal/platform/fsutil"
	"berth/internal/resource/network"
	"berth/test/testutil"
)

// FindProcesses returns the sorted PIDs of the sandbox's live processes whose space-separated command line contains text.
func FindProcesses(text string) []int {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is well formed
	var pids []int
	for _, path := range paths {
		line, _ := os.ReadFile(path) // empty if the process has exited
		pid, _ := strconv.Atoi(strings.Split(path, "/")[2])
		if len(line) == 0 || pid == os.Getpid() || pid == 1 {
			continue
		}
		if strings.Contains(strings.ReplaceAll(string(line), "\x00", " "), text) {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// WaitForProcesses waits until FindProcesses(text) returns count PIDs, and returns them.
func (v *VM) WaitForProcesses(text string, count int) (pids []int) {
	v.T.Helper()
	v.WaitUntil(func() error {
		pids = FindProcesses(text)
		if len(pids) != count {
			return fmt.Errorf("processes with %q: got %v, expected %d", text, pids, count)
		}
		return nil
	})
	return pids
}

// FindSupervisors returns the PIDs of this VM's supervisor. Between fork and exec, a child of the supervisor also matches.
func (v *VM) FindSupervisors() []int {
	return FindProcesses(" " + supervisorapi.Subcommand + " --state-dir=" + v.Layout().StateDir + " ")
}

// KillSupervisor sends SIGKILL to the supervisor, if one is running.
func (v *VM) KillSupervisor() {
	for _, pid := range v.FindSupervisors() {
		_ = unix.Kill(pid, unix.SIGKILL) // the process may have exited
	}
}

// PowerOff simulates a power loss. It kills every process of the VM, and removes the state that does not survive a reboot:
// cgroups, pod networks, mounts and the run directory.
func (v *VM) PowerOff() {
	v.T.Helper()
	v.KillAgent()
	v.WaitForCondition("the supervisor to exit", func() bool {
		v.KillSupervisor()
		return len(v.FindSupervisors()) == 0
	})
	v.previousSupervisorLogs = v.SupervisorLog()
	paths := v.Layout()
	group, err := cgroup.Load(paths.CgroupPath())
	v.RequireNoError(err)
	names, err := group.ListChildren()
	v.RequireNoError(err)
	for _, name := range append(names, "") {
		child, err := cgroup.Load(paths.CgroupPath() + "/" + name)
		v.RequireNoError(err)
		v.RequireNoError(child.Destroy())
	}
	networks := network.New(network.Options{ID: paths.ID, RunDir: paths.RunDir, Log: slog.New(slog.DiscardHandler)})
	runs, err := networks.ListRuns()
	v.RequireNoError(err)
	for _, run := range runs {
		v.RequireNoError(networks.Detach(run))
	}
	for _, mount := range slices.Backward(v.listMounts()) {
		_ = unix.Unmount(mount, unix.MNT_DETACH) // it may have been detached with its parent mount
	}
	v.RequireNoError(fsutil.RemoveAll(paths.RunDir))
}

// Reboot calls PowerOff and changes the boot ID. It does not start the agent.
func (v *VM) Reboot() {
	v.T.Helper()
	v.PowerOff()
	id := filepath.Join("/run", "boot-"+rand.Text())
	v.RequireNoError(os.WriteFile(id, []byte(filepath.Base(id)+"\n"), 0o644))
	v.RequireNoError(unix.Mount(id, "/proc/sys/kernel/random/boot_id", "", unix.MS_BIND, ""))
}

// listMounts returns the mount points below the agent's directories.
func (v *VM) listMounts() []string {
	paths := v.Layout()
	all, err := mountinfo.GetMounts(nil)
	v.RequireNoError(err)
	var points []string
	for _, mount := range all {
		for _, dir := range []string{paths.RunDir, paths.StateDir, "/mnt/disks/gce-containers-mounts"} {
			if strings.HasPrefix(mount.Mountpoint, dir+"/") {
				points = append(points, mount.Mountpoint)
			}
		}
	}
	return points
}

// ListLeakedResources lists the VM's cgroups, mounts, containers, run directories, records and network resources. The list
// must be empty when no pod exists.
func (v *VM) ListLeakedResources() []string {
	paths := v.Layout()
	resources := v.listMounts()
	group, err := cgroup.Load(paths.CgroupPath())
	v.RequireNoError(err)
	names, err := group.ListChildren()
	v.RequireNoError(err)
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "keeper" }) {
		resources = append(resources, "cgroup "+name)
	}
	dirPatterns := []string{
		paths.BundlesDir(), paths.ScratchDir(), paths.RuntimeDir(), paths.SecretsDir(), paths.RecordsDir(),
		filepath.Join(paths.SupervisorDir(), "runs", "*"),
	}
	for _, pattern := range dirPatterns {
		matches, _ := filepath.Glob(filepath.Join(pattern, "[^.]*")) // the pattern is well formed
		resources = append(resources, matches...)
	}
	return append(resources, v.ListNetworkResources()...)
}

// WaitForCleanup waits until ListLeakedResources is empty.
func (v *VM) WaitForCleanup() {
	v.T.Helper()
	v.WaitUntil(func() error {
		if resources := v.ListLeakedResources(); len(resources) > 0 {
			return fmt.Errorf("leaked resources: %q", resources)
		}
		return nil
	})
}

// KillProcessesOf kills the processes whose command line names dir, and waits until they have exited. A supervisor outlives its agent,
// and would otherwise create files while the test's directory is being deleted.
func KillProcessesOf(t testing.TB, dir string) {
	t.Helper()
	testutil.WaitUntil(t, Timeout, func() error {
		pids := FindProcesses(dir + "/")
		if len(pids) == 0 {
			return nil
		}
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL) // the process may have exited
		}
		return fmt.Errorf("the processes %v are still running", pids)
	})
}
