//go:build linux && upgrade

package upgrade

import (
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestUpgrade_LiveThenOfflineBoot(t *testing.T) {
	runWithReleasedBuild(t, func(f *fixture) {
		traffic := f.startLoad("web-1")
		podPIDs := f.getPodPIDs()
		badRunCount := f.countLines("bad-runs")
		supervisorPID, supervisorBinary := f.getSupervisor()
		testutil.AssertEqual(t, "supervisor binary before the upgrade", supervisorBinary, f.Binary)

		f.StopAgent(syscall.SIGTERM)
		f.selectCurrentBuild()
		f.StartAgent()
		f.WaitForCondition("the supervisor to run "+f.Binary, func() bool {
			pid, binary := f.getSupervisor()
			testutil.AssertEqual(t, "supervisor PID", pid, supervisorPID)
			return binary == f.Binary
		})
		f.assertNoNewRuns()
		for name, expected := range f.releasedStatus {
			testutil.AssertEqual(t, string(name)+" revision", f.waitForReleasedState(name).RevisionHash, expected.RevisionHash)
		}

		// A comment changes the intent hash but not the spec hash. If the two builds computed different spec hashes, this
		// would restart the pods, run the job again and deploy the rolled-back revision.
		for name, manifest := range f.manifests {
			f.setManifest(name, "# edited\n"+manifest)
		}
		f.assertNoNewRuns()

		f.assertCounterLogContinues()
		f.assertSecrets()
		testutil.AssertDeepEqual(t, f.getPodPIDs(), podPIDs)
		testutil.AssertEqual(t, "job runs", f.countLines("job-runs"), 1)
		testutil.AssertEqual(t, "runs of the rolled-back revision", f.countLines("bad-runs"), badRunCount)
		testutil.AssertContains(t, f.waitForReleasedState(workerPod).Message, "exit code 42")
		testutil.AssertEqual(t, "job log", f.RunBerth("logs", string(jobPod)), "job output")
		testutil.AssertEqual(t, "artifact log", f.RunBerth("logs", string(artifactPod)), "launched")
		testutil.AssertEqual(t, "image volume", f.ExecShell(databasePod, "cat /data/file"), "released")
		testutil.AssertEqual(t, "emptyDir and writable layer", f.ExecShell(counterPod, "cat /scratch/file /layer"), "released\nreleased")

		// The upgraded supervisor is still the parent of the container: it reads the exit code, and restarts the
		// container from the run files that the released build wrote.
		f.CrashApp(3)
		status := f.WaitForStatus(databasePod, func(s pod.Status) bool { return s.Ready && s.Containers[0].RestartCount == 1 })
		testutil.AssertEqual(t, "run number after the crash", status.RunNumber, f.releasedStatus[databasePod].RunNumber)
		testutil.AssertEqual(t, "exit code", *status.Containers[0].ExitCode, 3)

		// The current build replaces runs that the released build started.
		webRevision := f.setManifest(webPod, f.webManifest("web-2"))
		databaseRevision := f.setManifest(databasePod, f.databaseManifest("db-2"))
		f.WaitForUpdate(webPod, webRevision, pod.UpdateCurrent)
		f.WaitForUpdate(databasePod, databaseRevision, pod.UpdateCurrent)
		f.WaitForResponse(":8080/", "db-2")
		f.WaitForProcesses("/app -body=web-1", 0)
		f.WaitUntil(func() error { return traffic.CheckAllReceived("web-2") })
		f.RequireNoError(traffic.Stop().Err())
		f.ExecShell(databasePod, "echo current >>/data/file")

		f.bootOffline("web-2", "released current")
		f.removePods()
	})
}

func TestUpgrade_OfflineBootOnReleasedState(t *testing.T) {
	runWithReleasedBuild(t, func(f *fixture) {
		f.bootOffline("web-1", "released")
		for name, expected := range f.releasedStatus {
			testutil.AssertEqual(t, string(name)+" revision", f.waitForReleasedState(name).RevisionHash, expected.RevisionHash)
		}
		f.removePods()
	})
}
