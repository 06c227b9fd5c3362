//go:build linux

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

func TestRetention_KeepsHistoryWithinCap(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		// The cap fits the shared layers and three of the images' own layers.
		const layerBytes = 24 << 20
		v.Config = "[disk]\nimage_cap = 95M"
		v.StartAgent()
		listStored := func() string {
			var names []string
			for _, name := range []string{"first", "second", "removed", "third", "fourth"} {
				if found, _ := filepath.Glob(filepath.Join(v.Layout().ImagesDir(), "*", "*", name)); len(found) > 0 { // the pattern is valid
					names = append(names, name)
				}
			}
			return strings.Join(names, " ")
		}
		deployImage := func(name pod.Name, marker string, port int) {
			image, _ := v.PushAppImage(marker+":1", registry.Busybox{Files: map[string]string{marker: strings.Repeat("x", layerBytes)}})
			const annotations = "berth/min-ready: 0s, berth/rollback-window: 0s, berth/deletion-grace: 0s"
			manifest := v.ServerManifest(vm.ServerPod{Image: image, Port: port, ResponseBody: marker, Annotations: annotations})
			v.WaitForUpdate(name, v.SetManifest(name, manifest), pod.UpdateCurrent)
		}
		waitForStored := func(expected string) {
			t.Helper()
			v.WaitForCondition("the images "+expected, func() bool { return listStored() == expected })
		}

		deployImage("web", "first", 8080)
		deployImage("web", "second", 8080)
		deployImage("other", "removed", 8081)
		v.DeleteManifest("other")
		v.WaitForRemoval("other")
		deployImage("web", "third", 8080)
		waitForStored("first second third") // "removed" was used more recently than "first"
		deployImage("web", "fourth", 8080)
		waitForStored("second third fourth")

		v.RunBerth("prune")
		testutil.AssertEqual(t, "images after berth prune", listStored(), "fourth")
	})
}
