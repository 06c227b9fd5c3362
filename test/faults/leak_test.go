//go:build linux

package faults

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/test/testutil/vm"
)

// resourceUsage is the combined usage of the agent, the supervisor, the state directory and the run directory.
type resourceUsage struct{ memoryKiB, fdCount, fileCount, diskKiB int64 }

func measureUsage(v *vm.VM) (usage resourceUsage) {
	for _, pid := range append(v.FindSupervisors(), v.AgentPID()) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		v.RequireNoError(err)
		var kib int64
		_, rest, _ := strings.Cut(string(status), "RssAnon:")
		_, err = fmt.Sscan(rest, &kib)
		v.RequireNoError(err)
		fds, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		v.RequireNoError(err)
		usage.memoryKiB += kib
		usage.fdCount += int64(len(fds))
	}
	for _, dir := range []string{v.StateDir, v.Layout().RunDir} {
		_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error { // files may be deleted concurrently
			if err == nil {
				if info, err := entry.Info(); err == nil {
					usage.fileCount++
					usage.diskKiB += info.Size() >> 10
				}
			}
			return nil
		})
	}
	return usage
}

func TestUpdates_NoResourceGrowth(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		var baseline resourceUsage
		for i := 1; i <= *updateCount; i++ {
			v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: fmt.Sprint(i)})))
			if i == *updateCount/4 {
				baseline = measureUsage(v)
			}
		}
		var final resourceUsage
		v.WaitUntil(func() error {
			// The margins allow for garbage collection cycles and the bounded event log. A leak of one object per update
			// exceeds them.
			final = measureUsage(v)
			if final.memoryKiB > baseline.memoryKiB*5/4 || final.fdCount > baseline.fdCount+4 ||
				final.fileCount > baseline.fileCount+4 || final.diskKiB > baseline.diskKiB+128 {
				return fmt.Errorf("usage grew from %+v to %+v", baseline, final)
			}
			return nil
		})
		t.Logf("after %d updates %+v; after %d %+v", *updateCount/4, baseline, *updateCount, final)
	})
}
