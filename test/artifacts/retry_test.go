//go:build linux

package artifacts

import (
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/gpg"
)

func TestRetry_FixedArchive(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.StartAgent()
		for _, command := range []pod.Name{"retry", "restart"} {
			name := string(command)
			revision := f.SetManifest(command, newP2Manifest(f.writeArchive(name, map[string]string{"build/bin/launch": buildIdleScript(name)}), ""))
			f.AssertReason(f.WaitForUpdate(command, revision, pod.UpdateRejected),
				pod.ReasonPrepareFailed, `"build/bin/launch" instead of bin/launch`)
			f.writeArchive(name, map[string]string{"bin/launch": buildIdleScript(name)})
			f.RunBerth(name, name)
			f.WaitForReady(command, revision)
		}
	})
}

func TestSigned_ArtifactKeyringWithoutAuth(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.Config += "[trust]\nartifact_keyring = " + f.writeFile("keyring", gpg.New(t, "Builds <builds@example.com>").Export(), 0o644) + "\n"
		f.StartAgent()
		unsigned := f.SetManifest("shop", newP2Manifest(f.writeArchive("web", map[string]string{"bin/launch": buildIdleScript("served")}), ""))
		testutil.AssertContains(t, f.WaitForUpdate("shop", unsigned, pod.UpdateRejected).Message, "artifact_keyring needs [trust] artifact_auth")
	})
}
