//go:build linux

package rollback

import (
	"regexp"
	"strings"
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

// The pod is within its rollback window, and crashes more often than the window allows until its database is ready.
func TestBoot_SlowDatabaseIsNoFailure(t *testing.T) {
	runWithAgent(t, func(f fixture) {
		database := f.SetManifest("db", f.ServerManifest(vm.ServerPod{
			Port: 5432, Flags: []string{"-start-delay=6s"}, Annotations: "berth/min-ready: 0s",
		}))
		f.deployRelease(release{body: oldBody, minReady: "0s"})
		f.WaitForUpdate("db", database, pod.UpdateCurrent)
		revision := f.deployRelease(release{flags: []string{databaseFlag}, minReady: "1s"})

		f.StopAgent(syscall.SIGTERM) // makes the proof durable
		f.Reboot()
		f.StartAgent()
		f.WaitForReady("db", database)
		status := f.waitForOutcome(revision, pod.UpdateCurrent)
		f.WaitForResponse(podURL, newBody)
		if status.Containers[0].RestartCount == 0 {
			t.Error("the slow database caused no restart")
		}
		f.AssertNoEvents(podName, pod.EventFailed, pod.EventRolledBack)
		f.AssertNoEvents("db", pod.EventFailed, pod.EventRolledBack)
	})
}

func TestFailedUpdate_AdvisedAnnotationRollsBack(t *testing.T) {
	runWithAgent(t, func(f fixture) {
		good := f.deployRelease(release{body: oldBody, minReady: "0s", hasDataVolume: true})
		bad := release{flags: []string{"-exit-after=0"}, hasDataVolume: true}
		message := f.WaitForUpdate(podName, f.applyRelease(bad), pod.UpdateFailed).Message
		advice := regexp.MustCompile(`berth/rollback: "\w+"`).FindString(message)
		if advice == "" {
			t.Fatalf("the message %q advises no value for berth/rollback", message)
		}

		bad.annotations = []string{advice}
		status := f.waitForOutcome(f.applyRelease(bad), pod.UpdateRolledBack)
		testutil.AssertEqual(t, "revision", status.RevisionHash, good)
		testutil.AssertEqual(t, "the message repeats the advice", strings.Contains(status.Message, advice), false)
		f.WaitForResponse(podURL, oldBody)
	})
}

func TestEvents_NameDigestsOfOneTag(t *testing.T) {
	runWithAgent(t, func(f fixture) {
		listDigests := func(kind pod.EventKind) (digests []string) {
			for _, event := range f.ListEvents(podName, kind) {
				digests = append(digests, event.Digests["app"])
			}
			return digests
		}
		ref, firstDigest := pushLatestTag(f, "-body=first")
		revision := f.deployRelease(release{image: ref, command: []string{}, minReady: "1s", annotations: []string{recreateMode}})

		_, badDigest := pushLatestTag(f, "-body=bad", "-exit-after=0")
		f.TryBerth("restart", string(podName)) // the status has the result
		status := f.WaitForUpdate(podName, revision, pod.UpdateRolledBack)
		f.AssertReason(status, pod.ReasonContainerFailed, shortenDigest(badDigest))
		testutil.AssertEqual(t, "digest after the rollback", status.Containers[0].Digest, firstDigest)

		_, lastDigest := pushLatestTag(f, "-body=last")
		f.RunBerth("restart", string(podName))
		f.WaitForStatus(podName, func(status pod.Status) bool {
			return status.Update == pod.UpdateCurrent && status.Containers[0].Digest == lastDigest
		})
		f.WaitForResponse(podURL, "last")
		f.WaitForCondition("the second Proven event", func() bool { return len(listDigests(pod.EventProven)) >= 2 })
		testutil.AssertDeepEqual(t, listDigests(pod.EventProven), []string{firstDigest, lastDigest})
		testutil.AssertDeepEqual(t, listDigests(pod.EventRolledBack), []string{badDigest})
		testutil.AssertContains(t, f.RunBerth("events", string(podName), "--trouble"), shortenDigest(badDigest))
	})
}

// The pod has no rollback target, so it stays Current while it crashes.
func TestStatus_ShowsCrashLoopAndNextRestart(t *testing.T) {
	runWithAgent(t, func(f fixture) {
		f.deployRelease(release{setupScript: "[ ! -e /control/open ]", minReady: "0s"})
		f.openGate()
		_, _ = vm.HTTPGet(podURL + "exit/1") // the process exits before it responds
		status := f.WaitForStatus(podName, func(status pod.Status) bool {
			return status.Containers[0].CrashLoop && status.Containers[0].NextRestartAt != nil
		})
		f.AssertReason(status, pod.ReasonCrashLoop, "exit code 1")
		testutil.AssertEqual(t, "ready", status.Ready, false)
		if container := status.Containers[0]; !container.NextRestartAt.After(*container.FinishedAt) {
			t.Errorf("the next restart at %v is not after the exit at %v", container.NextRestartAt, container.FinishedAt)
		}
		pattern := regexp.MustCompile(`(?is)crash ?loop.*next restart|next restart.*crash ?loop`)
		f.WaitForCondition("`berth status` to match "+pattern.String(), func() bool {
			return pattern.MatchString(f.RunBerth("status", string(podName)))
		})
	})
}
