//go:build linux

package artifacts

import (
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestP2_UpdateFinishesWithoutAgent(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		buildManifest := func(version string) string {
			return newP2Manifest("file://"+f.writeArchive("web_"+version, map[string]string{
				"bin/launch":  "record launch " + version + " $(tail -n 1 $POD_HOME/web/current/version)" + buildIdleScript("shop-"+version),
				"bin/disable": "record disable " + version + "; until [ -e " + f.getPath("release") + " ]; do sleep 0.02; done",
				"version":     version,
			}), "")
		}
		f.StartAgent()
		f.WaitForReady("shop", f.SetManifest("shop", buildManifest("one")))
		f.expectJournal("launch one one")
		revision := f.SetManifest("shop", buildManifest("two"))
		f.expectJournal("disable one")
		f.KillAgent()
		f.writeFile("release", "", 0o644)
		f.expectJournal("launch two two")

		pid := f.waitForSingleProcess("shop-two")
		f.StartAgent()
		f.WaitForUpdate("shop", revision, pod.UpdateCurrent)
		testutil.AssertEqual(t, "PID", f.waitForSingleProcess("shop-two"), pid)
	})
}
