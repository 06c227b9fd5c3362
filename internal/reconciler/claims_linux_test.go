package reconciler_test

import (
	"os"
	"path/filepath"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestClaims_SymbolicLinkDoesNotHideAConflict(t *testing.T) {
	dir := t.TempDir()
	testutil.RequireNoError(t, os.Mkdir(filepath.Join(dir, "disk"), 0o700), os.Symlink("disk", filepath.Join(dir, "link")))
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("old", newDataSpec("v1", filepath.Join(dir, "link", "db")))
		f.deleteIntent("old")
		f.declarePod("new", newDataSpec("v1", filepath.Join(dir, "disk", "db")))
		f.expectUpdate("new", pod.UpdateProgressing, pod.ReasonWaitingForPod)
		f.restartAgent()
		f.expectUpdate("new", pod.UpdateProgressing, pod.ReasonWaitingForPod)
	})
}
