//go:build linux && upgrade

package upgrade

import (
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestUpgrade_RollbackToReleasedRevision(t *testing.T) {
	runWithReleasedBuild(t, func(f *fixture) {
		releasedManifest := f.manifests[webPod]
		f.StopAgent(syscall.SIGTERM)
		f.selectCurrentBuild()
		f.StartAgent()
		testutil.AssertContains(t, f.RunBerth("history", string(webPod)), "(current)")

		// After two updates, the record no longer holds the manifest that the released build stored.
		for _, body := range []string{"web-2", "web-3"} {
			f.WaitForUpdate(webPod, f.setManifest(webPod, f.webManifest(body)), pod.UpdateCurrent)
		}
		f.KillAgent()
		f.StartAgent()
		shown := testutil.MustGet(f.Command("history", string(webPod), "--show=1").Output())
		testutil.AssertEqual(t, "manifest", string(shown), releasedManifest)
		f.RunBerth("rollback", string(webPod), "--to=1")
		f.WaitForReady(webPod, pod.ComputeHash(releasedManifest))
	})
}
