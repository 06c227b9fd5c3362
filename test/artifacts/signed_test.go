//go:build linux

package artifacts

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/gpg"
)

// writeSignedArchive writes and signs an archive whose scripts record version in the journal, and returns its path.
// bin/enable waits until bin/launch has installed its SIGTERM trap.
func (f *fixture) writeSignedArchive(key *gpg.Key, version, launch string) string {
	archive := f.writeArchive("web-"+version, map[string]string{
		"bin/post-activate": `rm -f $POD_HOME/up; record post-activate $(cat $POD_HOME/web/current/version | tail -n 1)`,
		"bin/launch": fmt.Sprintf(`trap 'record stop %[1]s; exit' TERM; record launch %[1]s; echo %[1]s >>$POD_HOME/data; : >$POD_HOME/up
			%[2]s`, version, launch),
		"bin/enable":  `until [ -e $POD_HOME/up ]; do sleep 0.01; done; record enable ` + version,
		"bin/disable": "record disable " + version,
		"version":     version,
	})
	f.writeFile("web-"+version+".tar.sig", key.DetachSign(f.readFile(archive)), 0o644)
	return archive
}

func TestSigned_Lifecycle(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		const serve = "sleep 600 & wait"
		key := gpg.New(f.T, "Deploys <deploys@example.com>")
		f.installJournalHook()
		f.Config += fmt.Sprintf("[trust]\nkeyring = %s\nartifact_auth = build\n", gpg.WriteKeyring(f.T, key))
		f.StartAgent()
		// after_launch runs concurrently with the new revision's scripts.
		launch := func(version string) {
			t.Helper()
			start := f.checkedLineCount
			f.expectJournal(fmt.Sprintf("post-activate %[1]s & launch %[1]s & enable %[1]s & after_launch", version))
			order := strings.Join(strings.Split(f.readFile(f.journal), "\n")[start:f.checkedLineCount], ",") + ","
			expectedOrder := fmt.Sprintf("post-activate %[1]s,launch %[1]s,enable %[1]s,", version)
			testutil.AssertEqual(f.T, "script order", strings.Replace(order, "after_launch,", "", 1), expectedOrder)
		}
		version := func(link string) string {
			fields := strings.Fields(f.readFile(f.getHomePath("shop", "web", link, "version")))
			return fields[len(fields)-1]
		}

		firstRevision := f.SetManifest("shop", key.Clearsign(newP2Manifest(f.writeSignedArchive(key, "1", serve), "")))
		f.expectJournal("before_install", "after_install", "before_launch")
		launch("1")
		f.WaitForReady("shop", firstRevision)

		signed := key.Clearsign(newP2Manifest(f.writeSignedArchive(key, "2", serve), ""))
		secondRevision := f.SetManifest("shop", signed)
		f.expectJournal("before_install", "after_install", "before_launch", "disable 1", "stop 1")
		launch("2")
		f.WaitForReady("shop", secondRevision)
		testutil.AssertEqual(f.T, "current and last", version("current")+version("last"), "21")
		testutil.AssertEqual(f.T, "manifest in the home", f.readFile(f.getHomePath("shop", "current_manifest.yaml")), signed)
		pid := f.waitForSingleProcess("bin/launch")

		tampered := f.writeSignedArchive(key, "tampered", serve)
		status := f.WaitForUpdate("shop", f.SetManifest("shop", strings.Replace(signed, "web-2", "web-tampered", 1)), pod.UpdateRejected)
		f.AssertReason(status, pod.ReasonUntrusted, "signature")
		f.expectJournal("after_auth_fail")

		f.writeArchive("web-tampered", map[string]string{"bin/launch": "record tampered"})
		status = f.WaitForUpdate("shop", f.SetManifest("shop", key.Clearsign(newP2Manifest(tampered, ""))), pod.UpdateRejected)
		testutil.AssertContains(f.T, status.Message, "verification failed")
		f.expectJournal("before_install", "after_auth_fail")
		testutil.AssertEqual(f.T, "revision", status.RevisionHash, secondRevision)
		testutil.AssertEqual(f.T, "process", f.waitForSingleProcess("bin/launch"), pid)

		// This revision crashes after all its launch scripts and hooks have run.
		crash := fmt.Sprintf(`until [ -e %s ]; do sleep 0.02; done
			[ -e $POD_HOME/crashed ] && exec sleep 600; : >$POD_HOME/crashed; exit 3`, f.getPath("crash"))
		thirdRevision := f.SetManifest("shop", key.Clearsign(newP2Manifest(f.writeSignedArchive(key, "3", crash), "")))
		f.expectJournal("before_install", "after_install", "before_launch", "disable 2", "stop 2")
		launch("3")
		f.writeFile("crash", "", 0o644)
		status = f.WaitForUpdate("shop", thirdRevision, pod.UpdateRolledBack)
		f.AssertReason(status, pod.ReasonContainerFailed, "exit code 3")
		f.waitForFileContent(f.journal, "disable 3")
		f.WaitUntil(func() error {
			// The crashed process may or may not be restarted before it is stopped. Both orders are valid.
			lines := strings.Split(f.readFile(f.journal), "\n")[f.checkedLineCount:]
			if len(lines) > 1 && lines[0] != "post-activate 2" && lines[0] != "after_launch" {
				testutil.AssertContains(f.T, "launch 3, stop 3, disable 3, before_launch", lines[0])
				f.checkedLineCount++
			} else if len(lines) > 1 {
				return nil
			}
			return os.ErrNotExist
		})
		launch("2")
		f.WaitForReady("shop", secondRevision)
		testutil.AssertEqual(f.T, "current and last", version("current")+version("last"), "23")

		f.DeleteManifest("shop")
		f.expectJournal("disable 2", "stop 2", "before_uninstall")
		f.WaitForRemoval("shop")
		f.WaitForCleanup()
		f.WaitForProcesses("sleep 600", 0)
		testutil.AssertEqual(f.T, "rest of the journal", strings.Count(f.readFile(f.journal), "\n"), f.checkedLineCount)
		testutil.AssertEqual(f.T, "installs", len(f.listInstalls()), 0)
		testutil.AssertContains(f.T, f.RunBerth("events", "shop"), "exit code 3", "RolledBack", "Removed")
		testutil.AssertContains(f.T, f.AgentLog(), "hook received before_uninstall")

		testutil.AssertContains(f.T, f.RunBerth("prune"), "Nothing to prune")
		testutil.AssertContains(f.T, f.RunBerth("prune", "--volumes", "--dry-run"), "home", "shop", "Would free")
		testutil.AssertContains(f.T, f.readFile(f.getHomePath("shop", "data")), "1\n2\n3\n")
		testutil.AssertContains(f.T, f.RunBerth("prune", "--volumes", "shop"), "home", "Freed")
		testutil.AssertEqual(f.T, "home exists", fileExists(f.getHomePath("shop")), false)
	})
}

func TestSigned_RejectionPersistsUntilChange(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		trustedKey, otherKey := gpg.New(f.T, "Ours <ours@example.com>"), gpg.New(f.T, "Theirs <theirs@example.com>")
		f.installJournalHook()
		f.writeFile("policy.yaml", "groups: {shop: [ours@example.com, theirs@example.com]}\napps: {"+podUser+": [shop]}\n", 0o644)
		f.Config += "[trust]\nkeyring = keyring\ndeploy_policy = policy.yaml\n"
		archive := f.writeArchive("web", map[string]string{"bin/launch": buildIdleScript("served")})
		manifest := func(version string) string { return newP2Manifest(archive, "env: {V: "+version+"}") }
		assertDeployed := func(hash pod.Hash) {
			t.Helper()
			f.expectJournal("before_install", "after_install", "before_launch", "after_launch")
			f.WaitForReady("shop", hash)
		}
		assertRejected := func(content, expectedMessage string) pod.Hash {
			t.Helper()
			hash := f.SetManifest("shop", content)
			testutil.AssertContains(f.T, f.WaitForUpdate("shop", hash, pod.UpdateRejected).Message, expectedMessage)
			f.expectJournal("after_auth_fail")
			return hash
		}
		// If an agent restart repeated a hook, the next expectJournal would fail.
		restart := func(hash pod.Hash) {
			f.KillAgent()
			f.StartAgent()
			f.RunBerth("start", "shop") // returns after the pod's next reconcile
			f.WaitForUpdate("shop", hash, pod.UpdateRejected)
		}

		f.writeFile("keyring", "not a keyring", 0o644)
		f.StartAgent()
		first := assertRejected(trustedKey.Clearsign(manifest("1")), "keyring")
		f.writeFile("keyring", trustedKey.Export(), 0o644)
		assertDeployed(first)
		pid := f.waitForSingleProcess("served")

		assertRejected(manifest("2"), "sign")
		assertRejected(newPodManifest(archive, []byte(f.readFile(archive)), ""), "sign")
		assertRejected(trustedKey.Clearsign(strings.Replace(manifest("2"), podUser, "root", 1)), "root")
		wrongChecksum := f.SetManifest("shop", trustedKey.Clearsign(newPodManifest(archive, nil, "securityContext: {runAsUser: "+podUser+"}")))
		f.expectJournal("before_install", "after_auth_fail")
		f.WaitForUpdate("shop", wrongChecksum, pod.UpdateRejected)
		restart(wrongChecksum)
		second := assertRejected(otherKey.Clearsign(manifest("2")), "keyring")
		restart(second)
		testutil.AssertEqual(f.T, "process", f.waitForSingleProcess("served"), pid)

		f.writeFile("keyring", trustedKey.Export()+otherKey.Export(), 0o644)
		assertDeployed(second)
		pid = f.waitForSingleProcess("served")

		// A missing keyring causes a warning for a running pod, not a rejection.
		f.RequireNoError(os.Remove(f.getPath("keyring")))
		f.WaitForStatus("shop", func(status pod.Status) bool { return len(status.Warnings) > 0 })
		f.KillAgent()
		f.StartAgent()
		assertRejected(trustedKey.Clearsign(manifest("3")), "keyring")
		testutil.AssertEqual(f.T, "process", f.waitForSingleProcess("served"), pid)
		f.DeleteManifest("shop")
		f.expectJournal("before_uninstall")
	})
}
