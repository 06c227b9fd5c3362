//go:build linux

package faults

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakemetadata"
	"berth/test/testutil/vm"
)

const (
	badDiskBytes  = 128 << 20
	badDiskInodes = 8000
	// healthURL is served because of healthConfig.
	healthURL    = ":8099/healthz/web"
	healthConfig = "[network]\nhealth_address = 127.0.0.1:8099\n"
)

// mountSmallStateDisk puts the state directory on a filesystem that a test can fill.
func mountSmallStateDisk(v *vm.VM) {
	v.RequireNoError(os.Mkdir(v.StateDir, 0o711))
	v.RequireNoError(syscall.Mount("tmpfs", v.StateDir, "tmpfs", 0, fmt.Sprintf("size=%d,nr_inodes=%d", badDiskBytes, badDiskInodes)))
	v.T.Cleanup(func() { _ = syscall.Unmount(v.StateDir, syscall.MNT_DETACH) }) // the mount also ends with the sandbox
}

// fillStateDisk creates files of fileSize bytes until the disk is full, and returns a function that deletes them.
func fillStateDisk(v *vm.VM, fileSize int) (free func()) {
	dir := filepath.Join(v.StateDir, "neighbor")
	v.RequireNoError(os.Mkdir(dir, 0o700))
	content := make([]byte, fileSize)
	for index := 0; ; index++ {
		err := os.WriteFile(filepath.Join(dir, strconv.Itoa(index)), content, 0o600)
		if errors.Is(err, syscall.ENOSPC) {
			return func() { v.RequireNoError(os.RemoveAll(dir)) }
		}
		v.RequireNoError(err)
	}
}

func waitForDiskWarning(v *vm.VM, name pod.Name, fault string) {
	v.T.Helper()
	v.RunBerth("retry", string(name)) // returns after the pod's next reconcile
	v.WaitForStatus(name, func(s pod.Status) bool {
		return slices.ContainsFunc(s.Warnings, func(warning string) bool { return strings.Contains(warning, fault) })
	})
}

func waitForReserve(v *vm.VM) {
	v.WaitUntil(func() error {
		_, err := os.Stat(filepath.Join(v.StateDir, "reserve", "0"))
		return err
	})
}

func TestBadDisk_ContainersKeepTheirData(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		mountSmallStateDisk(v)
		v.Config = healthConfig
		stop := startServingPod(v)
		// Each container exits when its trigger file appears.
		const loop = "until rm /host/%s 2>/dev/null; do usleep 20000; done; exit 1"
		script := "[ -e /scratch/id ] || cat /proc/sys/kernel/random/uuid >/scratch/id; " + fmt.Sprintf(loop, "shell")
		v.SetManifest("shell", v.ScriptManifest(vm.ScriptPod{Script: script, MountHostDir: true}))
		script = "[ -e /id ] || cat /proc/sys/kernel/random/uuid >/id; " + fmt.Sprintf(loop, pod.KonletPodName)
		v.SetManifest(pod.KonletPodName, fmt.Sprintf(`spec:
  containers: [{name: app, image: %q, command: [sh, -c, %q], volumeMounts: [{name: host, mountPath: /host}]}]
  volumes: [{name: host, hostPath: {path: %q}}]
  restartPolicy: Always`, v.DefaultImage(), script, v.Dir))
		dataPaths := map[pod.Name]string{"shell": "/scratch/id", pod.KonletPodName: "/id"}
		readData := func(name pod.Name) string {
			v.WaitForStatus(name, func(s pod.Status) bool { return s.Ready })
			return v.ExecShell(name, fmt.Sprintf("until [ -s %s ]; do usleep 20000; done; cat %[1]s", dataPaths[name]))
		}
		expected := map[pod.Name]string{"shell": readData("shell"), pod.KonletPodName: readData(pod.KonletPodName)}
		waitForReserve(v)

		for fault, fileSize := range map[string]int{"is full": 1 << 20, "is out of inodes": 0} {
			free := fillStateDisk(v, fileSize)
			waitForDiskWarning(v, "web", fault)
			for name := range dataPaths {
				before := testutil.MustGet(v.GetStatus(name))
				v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, string(name)), nil, 0o600))
				after := v.WaitForStatus(name, func(s pod.Status) bool {
					return s.Ready && s.Containers[0].RestartCount > before.Containers[0].RestartCount
				})
				testutil.AssertEqual(t, "run number", after.RunNumber, before.RunNumber)
				testutil.AssertEqual(t, "data of pod "+string(name), readData(name), expected[name])
			}
			free()
		}

		// The filesystem has open files, so only this mount of it can become read-only.
		v.KillAgent()
		v.RequireNoError(syscall.Mount(v.StateDir, v.StateDir, "", syscall.MS_BIND, ""))
		v.RequireNoError(syscall.Mount("", v.StateDir, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
		v.StartAgent()
		waitForDiskWarning(v, "web", "is read-only")
		v.WaitForResponse(healthURL, "OK")
		v.RunBerth("stop", "shell")
		stop()
		testutil.MustGet(vm.HTTPGet(":8080/unhealthy"))
		v.WaitForStatus("web", func(s pod.Status) bool { return !s.Ready })
		v.RequireNoError(syscall.Unmount(v.StateDir, syscall.MNT_DETACH))
	})
}

func TestBadDisk_PodThatFillsTheDiskIsReplaced(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		mountSmallStateDisk(v)
		stop := startServingPod(v)
		waitForReserve(v)
		// The pod fills the disk once per trigger file, and then takes all space that becomes free.
		script := "trap exit TERM; until rm /host/fill 2>/dev/null; do usleep 20000; done; " +
			"while true; do cat /dev/zero >>/filler 2>/dev/null; touch /host/full; usleep 5000; done"
		v.WaitForReady("filler", v.SetManifest("filler", v.ScriptManifest(vm.ScriptPod{Script: script, MountHostDir: true})))
		fillFromPod := func() {
			v.RequireNoError(errors.Join(os.RemoveAll(filepath.Join(v.Dir, "full")), os.WriteFile(filepath.Join(v.Dir, "fill"), nil, 0o600)))
			v.WaitUntil(func() error { return os.Remove(filepath.Join(v.Dir, "full")) })
		}
		waitForRecovery := func() {
			v.WaitForStatus("filler", func(s pod.Status) bool { return s.Ready })
			v.WaitForCondition("free disk space", func() bool { return v.Layout().DescribeDiskFault() == "" })
		}

		fillFromPod()
		v.RunBerth("stop", "filler")
		v.WaitForCondition("free disk space", func() bool { return v.Layout().DescribeDiskFault() == "" })
		v.RunBerth("start", "filler")

		fillFromPod()
		v.RunBerth("restart", "filler")
		waitForRecovery()

		corrected, _ := v.PushAppImage("corrected:1", newIncompressibleImage(4<<20))
		fillFromPod()
		v.WaitForReady("filler", v.SetManifest("filler", v.ScriptManifest(vm.ScriptPod{Image: corrected, Script: "exec sleep 1000"})))
		stop()
	})
}

// listMetadataFiles returns the agent's own files in the state directory, without layers and pod data.
func listMetadataFiles(v *vm.VM) (paths []string) {
	v.RequireNoError(filepath.WalkDir(v.StateDir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{"layers", "scratch", "reserve"}, entry.Name()):
			return fs.SkipDir
		case entry.Type().IsRegular():
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

func TestBadDisk_LostStateRestartsNothing(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Config = healthConfig + "[metadata]\nboot_wait = 1h"
		stop := startServingPod(v)
		before := testutil.MustGet(v.GetStatus("web"))
		damages := []func(path string) error{
			os.Remove,
			func(path string) error { return os.Truncate(path, 10) },
			func(path string) error { return os.WriteFile(path, []byte("\x00\xff garbage\n"), 0o600) },
		}
		for _, damageFile := range damages {
			v.StopAgent(syscall.SIGTERM)
			for _, path := range listMetadataFiles(v) {
				v.RequireNoError(damageFile(path))
			}
			v.StartAgent()
			v.RunBerth("retry", "web") // returns after the pod's next reconcile
			v.RunBerth("prune")
			after := v.WaitForReady("web", before.RevisionHash)
			testutil.AssertEqual(t, "run number", after.RunNumber, before.RunNumber)
			testutil.AssertEqual(t, "file of the image", v.ExecShell("web", "ls /app"), "/app")
		}

		// The pod is probed without metadata, although the agent would wait an hour for it before it launches anything.
		v.KillAgent()
		v.Metadata.SetFault(fakemetadata.FaultUnavailable)
		v.StartAgent()
		testutil.AssertEqual(t, "ready in the first status", testutil.MustGet(v.GetStatus("web")).Ready, true)
		v.WaitForResponse(healthURL, "OK")
		stop()
		v.CrashApp(1)
		v.WaitForStatus("web", func(s pod.Status) bool { return s.Ready && s.Containers[0].RestartCount == 1 })
	})
}
