//go:build linux

package artifacts

import (
	"fmt"
	"os"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/gpg"
)

func TestRollback_VerifiesStoredArtifact(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		oldKey, newKey := gpg.New(f.T, "Old <old@example.com>"), gpg.New(f.T, "New <new@example.com>")
		keyringPath := gpg.WriteKeyring(f.T, oldKey, newKey)
		f.Config += fmt.Sprintf("[trust]\nartifact_keyring = %s\nartifact_auth = build\n", keyringPath)
		f.StartAgent()
		for i, key := range []*gpg.Key{oldKey, newKey} {
			archive := f.writeSignedArchive(key, fmt.Sprint(i+1), "sleep 600 & wait")
			f.WaitForUpdate("shop", f.SetManifest("shop", newP2Manifest(archive, "")), pod.UpdateCurrent)
		}
		pid := f.waitForSingleProcess("bin/launch")

		f.RequireNoError(os.WriteFile(keyringPath, []byte(newKey.Export()), 0o600))
		output, code := f.TryBerth("rollback", "shop")
		testutil.AssertEqual(f.T, "exit code", code, 1)
		testutil.AssertContains(f.T, output, "verification failed")
		testutil.AssertEqual(f.T, "process", f.waitForSingleProcess("bin/launch"), pid)

		f.writeFile("web-1.tar.sig", newKey.DetachSign(f.readFile(f.getPath("web-1.tar"))), 0o644)
		testutil.AssertContains(f.T, f.RunBerth("rollback", "shop"), "rolled back to revision 1")
		testutil.AssertContains(f.T, f.readFile(f.getHomePath("shop", "web", "current", "version")), "\n1")
	})
}
