//go:build linux

package faults

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil/fakemetadata"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// startServingPod starts the agent and a pod. The test fails unless that pod responds to every request until stop is
// called.
func startServingPod(v *vm.VM) (stop func()) {
	v.StartAgent()
	v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "old", Annotations: noDeletionGrace})))
	return monitorResponses(v.T, ":8080/", "old")
}

// waitForRetrying waits until the pod "web" is ready and is retrying intent with a message that contains text.
func waitForRetrying(v *vm.VM, intent pod.Hash, text string) pod.Status {
	v.T.Helper()
	return v.WaitForStatus("web", func(s pod.Status) bool {
		return s.IntentHash == intent && s.Update == pod.UpdateRetrying && strings.Contains(s.Message, text) && s.Ready
	})
}

// newIncompressibleImage returns an image with a layer of size random bytes.
func newIncompressibleImage(size int) registry.Busybox {
	data := make([]byte, size)
	_, _ = rand.Read(data) // never fails
	return registry.Busybox{Files: map[string]string{"padding": string(data)}}
}

func TestOutage_Metadata(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Config = "[metadata]\nboot_wait = 100ms"
		stop := startServingPod(v)
		faults := []fakemetadata.Fault{
			fakemetadata.FaultNotFound, fakemetadata.FaultThrottled, fakemetadata.FaultUnavailable, fakemetadata.FaultHTML,
			fakemetadata.FaultNull, fakemetadata.FaultEmpty, fakemetadata.FaultTruncated, fakemetadata.FaultHang,
		}
		for _, fault := range faults {
			// Test both an agent that has read a snapshot and a restarted one that has not.
			for _, restart := range []bool{false, true} {
				before := v.Metadata.RequestCount()
				v.Metadata.SetFault(fault)
				if restart {
					v.KillAgent()
					v.StartAgent()
				}
				v.WaitForCondition("the agent to retry", func() bool {
					return fault == fakemetadata.FaultHang || v.Metadata.RequestCount() >= before+4
				})
				v.RunBerth("retry", "web") // returns after the pod's next reconcile
				status, err := v.GetStatus("web")
				if err != nil || status.Phase != pod.PhaseRunning || status.Reason == pod.ReasonDeletionPending {
					t.Fatalf("fault %s: expected a running pod, got error %v and status %s", fault, err, vm.ToJSON(status))
				}
			}
			v.Metadata.SetFault(fakemetadata.FaultNone)
			v.KillAgent()
			v.StartAgent()
		}
		v.Metadata.SetFault(fakemetadata.FaultUnavailable)
		next := v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "new"}))
		stop()
		v.Metadata.SetFault(fakemetadata.FaultNone)
		v.WaitForReady("web", next)
	})
}

func TestOutage_Registry(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		stop := startServingPod(v)
		proxy := v.Registry().StartProxy()
		defer proxy.Close()
		v.PushAppImage("next:1", newIncompressibleImage(1<<20))
		var intent pod.Hash
		faults := []registry.Fault{registry.Down, registry.TruncateLayers, registry.CorruptLayers, registry.HangLayers, registry.Hang}
		for _, fault := range faults {
			proxy.SetFault(fault)
			proxy.TakeRequests()
			intent = v.SetManifest("web", v.ServerManifest(vm.ServerPod{Image: proxy.Ref("next:1"), ResponseBody: fmt.Sprint("new", fault)}))
			switch fault {
			case registry.HangLayers:
				v.WaitForStatus("web", func(s pod.Status) bool { return s.IntentHash == intent && s.Pull != nil })
			case registry.Hang:
				v.WaitForCondition("a request to the registry", func() bool { return len(proxy.TakeRequests()) > 0 })
			default:
				v.AssertReason(waitForRetrying(v, intent, "next:1"), pod.ReasonImagePullFailed)
			}
		}
		stop()
		proxy.SetFault(registry.Healthy)
		v.WaitForReady("web", intent)
	})
}

func TestDisk_DecompressionBombAndFullDisk(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.RequireNoError(os.Mkdir(v.StateDir, 0o711))
		v.RequireNoError(syscall.Mount("tmpfs", v.StateDir, "tmpfs", 0, "size=96m"))
		t.Cleanup(func() { _ = syscall.Unmount(v.StateDir, syscall.MNT_DETACH) }) // the mount also ends with the sandbox
		stop := startServingPod(v)

		bomb, _ := v.PushAppImage("bomb:1", registry.Busybox{Files: map[string]string{"zeros": strings.Repeat("\x00", 200<<20)}})
		intent := v.SetManifest("web", v.ServerManifest(vm.ServerPod{Image: bomb}))
		v.WaitForStatus("web", func(s pod.Status) bool {
			return s.IntentHash == intent && (s.Update == pod.UpdateRejected || s.Update == pod.UpdateRetrying)
		})

		// Another program fills the disk. A job whose output exceeds the pipe capacity must still finish.
		v.WaitForReady("noisy", v.SetManifest("noisy", v.JobManifest("until [ -e /host/go ]; do usleep 10000; done; seq 1000000")))
		next, _ := v.PushAppImage("next:1", newIncompressibleImage(8<<20))
		intent = v.SetManifest("web", "# nothing to pull\nkind: [")
		v.WaitForUpdate("web", intent, pod.UpdateRejected)
		filler := filepath.Join(v.StateDir, "filler")
		if err := os.WriteFile(filler, make([]byte, 96<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("fill the disk: %v", err)
		}
		v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, "go"), nil, 0o600))
		v.WaitForStatus("noisy", func(s pod.Status) bool { return s.Phase == pod.PhaseSucceeded })

		intent = v.SetManifest("web", v.ServerManifest(vm.ServerPod{Image: next, ResponseBody: "new"}))
		waitForRetrying(v, intent, "")
		v.KillAgent()
		v.StartAgent()
		waitForRetrying(v, intent, "")
		stop()

		v.RequireNoError(os.Remove(filler))
		v.WaitForReady("web", intent)
	})
}

func TestPrune_RetainsRunningAndRollbackImages(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Config = "[disk]\nimage_cap = 1M"
		v.StartAgent()
		isStored := func(marker string) bool {
			found, _ := filepath.Glob(filepath.Join(v.Layout().ImagesDir(), "*", "*", marker)) // the pattern is well formed
			return len(found) > 0
		}
		deploy := func(marker, minReady, window string) pod.Hash {
			image, _ := v.PushAppImage(marker+":1", registry.Busybox{Files: map[string]string{marker: marker}})
			return v.SetManifest("web", v.ServerManifest(vm.ServerPod{
				Image: image, ResponseBody: marker, Annotations: "berth/min-ready: " + minReady + ", berth/rollback-window: " + window,
			}))
		}
		v.WaitForUpdate("web", deploy("first", "0s", "1h"), pod.UpdateCurrent)
		if !isStored("first") {
			t.Fatal("layer of the first image not found in the image store")
		}
		v.WaitForUpdate("web", deploy("second", "0s", "1h"), pod.UpdateCurrent)
		v.RunBerth("prune")
		if !isStored("first") {
			t.Fatal("the first image was pruned within the rollback window of the second")
		}
		v.WaitForUpdate("web", deploy("second", "0s", "0s"), pod.UpdateCurrent) // the annotation ends the window
		third := deploy("third", "10m", "1h")
		v.WaitForReady("web", third)
		v.WaitForCondition("the first image to be pruned", func() bool { return !isStored("first") })
		v.RunBerth("prune")
		v.Registry().Close()
		v.CrashApp(1)
		v.WaitForUpdate("web", third, pod.UpdateRolledBack)
		v.WaitForResponse(":8080/", "second")
	})
}
