package reconciler_test

import (
	"errors"
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/test/testutil"
)

func addDependencies(spec *pod.Spec, names ...pod.Name) *pod.Spec {
	for _, name := range names {
		spec.Policy.DependsOn = append(spec.Policy.DependsOn, pod.Dependency{Pod: name})
	}
	return spec
}

func newOneShotSpec(image string) *pod.Spec {
	spec := newJobSpec(image)
	spec.OneShot = true
	return spec
}

func (f *fixture) expectWait(name pod.Name, message string) {
	f.t.Helper()
	testutil.AssertContains(f.t, f.expectUpdate(name, pod.UpdateProgressing, pod.ReasonWaitingForDependency).Message, message)
}

// rebootHost discards all runs, and gives the records the ID of an earlier boot.
func (f *fixture) rebootHost() {
	f.stopAgent()
	for _, id := range f.launcher.inventory.listKeys() {
		testutil.RequireNoError(f.t, f.launcher.ReleaseRun(f.t.Context(), id))
	}
	for _, record := range f.records.stored.listValues() {
		record.BootID = "boot-0"
		f.records.stored.setValue(record.Name, record)
	}
	f.calls.resetCalls()
	f.startAgent()
}

func TestDependencies_FirstDeployPullsAndWaitsWithoutDeadline(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.declarePod("web", addDependencies(newSpec("v1"), "migrate"))
		f.expectWait("web", "waiting for pod migrate, which is not declared")
		f.declarePod("migrate", addDependencies(newJobSpec("v1"), "db"))
		f.restartAgent()
		f.advanceTime(time.Hour)
		f.expectWait("web", "waiting for pod db, which is not declared")
		f.expectCalls([]string{"PrepareRevision", "ProvisionRun"}, "PrepareRevision web v1", "PrepareRevision migrate v1")

		f.declarePod("db", newSpec("v1"))
		f.expectWait("web", "waiting for pod migrate, which is not ready")
		f.supervisor.finishRun(newRunID("migrate", 1), 0)
		f.expectCalls([]string{"StartRun"}, "StartRun db/1", "StartRun migrate/1", "StartRun web/1")
	})
}

func TestDependencies_OneSnapshotChangesBothPods(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("db", newSpec("v1"))
		f.deployPod("api", addDependencies(newSpec("v1"), "db"))
		f.deployPod("web", addDependencies(newSpec("v1"), "api"))
		f.calls.resetCalls()
		f.setIntentSilently("db", newSpec("v2"))
		f.declarePod("web", addDependencies(newSpec("v2"), "api"))
		f.expectWait("web", "waiting for pod db, which is being updated")
		f.expectCalls([]string{"StartRun", "StopRun web"}, "StartRun db/2")
		f.advanceTime(proveDuration)
		f.expectCalls([]string{"StartRun"}, "StartRun db/2", "StartRun web/2")
	})
}

func TestDependencies_FailureHoldsDependentsUntilRetry(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("db", newSpec("v1"))
		deployed := f.deployPod("web", addDependencies(newSpec("v1"), "db"))
		f.setIntentSilently("db", newSpec("v2"))
		f.declarePod("web", addDependencies(newSpec("v2"), "db"))
		f.supervisor.crashTask(newRunID("db", 2), supervisorapi.ReasonError, "")
		f.advanceTime(time.Hour)
		status := f.expectUpdate("web", pod.UpdateFailed, pod.ReasonDependencyFailed)
		testutil.AssertContains(t, status.Message, "its dependency db was rolled back")
		expectErrorText(t, f.Restart(t.Context(), "web"), "its dependency db was rolled back")

		f.rebootHost()
		status = f.expectUpdate("web", pod.UpdateFailed, pod.ReasonDependencyFailed)
		if !status.Ready || status.RevisionHash != deployed {
			t.Fatalf("expected the deployed revision to serve after a boot, got %+v", status)
		}

		_, err := f.Retry(t.Context(), "db")
		testutil.RequireNoError(t, err)
		f.advanceTime(2 * proveDuration)
		f.expectUpdate("web", pod.UpdateCurrent, "")
	})
}

func TestDependencies_Conditions(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.declarePod("job", newJobSpec("v1"))
		for name, dependency := range map[pod.Name]pod.Dependency{
			"started":   {Pod: "job", Condition: pod.DependencyStarted},
			"succeeded": {Pod: "job", Condition: pod.DependencySucceeded},
			"optional":  {Pod: "job", Optional: true},
			"missing":   {Pod: "undeclared", Optional: true},
		} {
			spec := newSpec("v1")
			spec.Policy.DependsOn = []pod.Dependency{dependency}
			f.declarePod(name, spec)
		}
		f.expectCallCount("StartRun started", 1)
		f.expectCallCount("StartRun missing", 1)
		f.expectWait("succeeded", "has not succeeded yet")
		f.expectWait("optional", "is not ready")
		f.supervisor.finishRun(newRunID("job", 1), 1)
		f.expectUpdate("succeeded", pod.UpdateFailed, pod.ReasonDependencyFailed)
		f.expectCallCount("StartRun optional", 1)
	})
}

func TestDependencies_OneShotRunsForEachChangeAndNotAtBoot(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("db", newSpec("v1"))
		f.declarePod("web", addDependencies(newSpec("v1"), "migrate"))
		f.declarePod("migrate", addDependencies(newOneShotSpec("v1"), "db"))
		f.supervisor.finishRun(newRunID("migrate", 1), 0)
		f.advanceTime(proveDuration)
		f.expectUpdate("web", pod.UpdateCurrent, "")

		f.rebootHost()
		f.expectCalls([]string{"StartRun"}, "StartRun db/2", "StartRun web/2")
		testutil.AssertEqual(t, "phase", f.getStatus("migrate").Phase, pod.PhaseSucceeded)

		f.calls.resetCalls()
		f.declarePod("web", addDependencies(newSpec("v2"), "migrate"))
		f.restartAgent()
		f.expectCalls([]string{"StartRun", "StopRun"}, "StartRun migrate/2")
		f.supervisor.finishRun(newRunID("migrate", 2), 1)
		f.advanceTime(time.Hour)
		f.expectUpdate("web", pod.UpdateFailed, pod.ReasonDependencyFailed)

		_, err := f.Retry(t.Context(), "migrate")
		testutil.RequireNoError(t, err)
		f.advanceTime(time.Second)
		f.supervisor.finishRun(newRunID("migrate", 3), 0)
		f.expectCalls([]string{"StartRun"}, "StartRun migrate/2", "StartRun migrate/3", "StartRun web/3")
	})
}

func TestDependencies_DependencyTakesOverAPortOfItsDependent(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("api", newPortSpec("v1", 81))
		f.deployPod("web", addDependencies(newPortSpec("v1", 80), "api"))
		f.setIntentSilently("api", newPortSpec("v2", 80))
		f.declarePod("web", addDependencies(newPortSpec("v2", 81), "api"))
		f.advanceTime(3 * proveDuration)
		f.expectUpdate("api", pod.UpdateCurrent, "")
		f.expectUpdate("web", pod.UpdateCurrent, "")
	})
}

// Admission rejects such manifests, but revisions from different manifests can form a cycle.
func TestDependencies_CycleOfDeployedRevisionsBootsAndIsRemoved(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("a", newSpec("v1"))
		f.deployPod("b", addDependencies(newSpec("v1"), "a"))
		intent := f.intents.getValue("a")
		intent.Hash = "edited"
		intent.Spec = addDependencies(newSpec("v1"), "b")
		f.intents.setValue("a", intent)
		f.reconcilePod("a")
		f.rebootHost()
		f.expectCallCount("StartRun", 2)
		f.deleteIntent("a")
		f.deleteIntent("b")
		f.advanceTime(time.Minute)
		testutil.AssertEqual(t, "pod count", len(f.snapshots.List()), 0)
	})
}

func TestDependencies_RemovalStopsDependentsFirst(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("db", newSpec("v1"))
		f.declarePod("migrate", addDependencies(newJobSpec("v1"), "db"))
		f.supervisor.finishRun(newRunID("migrate", 1), 0)
		f.deployPod("web", addDependencies(newSpec("v1"), "migrate"))
		testutil.AssertDeepEqual(t, *f.supervisor.stopOrder.Load(), pod.StopOrder{"web": {"migrate"}, "migrate": {"db"}})
		f.supervisor.deferStops.Store(true)
		f.intents.deleteValue("web")
		f.intents.deleteValue("migrate")
		f.deleteIntent("db")
		f.advanceTime(time.Hour)
		f.expectCalls([]string{"StopRun"}, "StopRun web/1")
		testutil.AssertContains(t, f.getStatus("db").Message, "it stops after pod migrate")
		f.supervisor.completeStop(newRunID("web", 1))
		f.expectCalls([]string{"StopRun"}, "StopRun web/1", "StopRun db/1")
		testutil.AssertDeepEqual(t, *f.supervisor.stopOrder.Load(), pod.StopOrder{})
	})
}

func TestDependencies_RemovedPodOutlastsTheRunThatUsesIt(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("cache", newSpec("v1"))
		f.deployPod("web", addDependencies(newSpec("v1"), "cache"))
		f.deployPod("worker", addDependencies(newSpec("v1"), "cache")) // It stays declared, and delays nothing.
		pulled := make(chan struct{})
		f.calls.setInterceptor("PrepareRevision web", blockUntilClosed(pulled))
		f.setIntentSilently("web", newSpec("v2"))
		f.deleteIntent("cache")
		f.advanceTime(time.Minute)
		f.expectCallCount("StopRun", 0)
		close(pulled)
		f.advanceTime(2 * proveDuration)
		f.expectCallCount("StopRun cache", 1)
	})
}

func TestDependencies_FailingPullOfADependencyDoesNotBlockABoot(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("db", newSpec("v1"))
		f.deployPod("web", addDependencies(newSpec("v1"), "db"))
		f.calls.setInterceptor("PrepareRevision db", failWith(errors.New("registry is down")))
		f.setIntentSilently("db", newSpec("v2"))
		f.declarePod("web", addDependencies(newSpec("v2"), "db"))
		f.rebootHost()
		f.expectWait("web", "registry is down")
		f.expectCalls([]string{"StartRun"}, "StartRun db/2", "StartRun web/2")
	})
}

func TestTeardownPods_StopsDependentsFirst(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("db", newSpec("v1"))
		f.deployPod("web", addDependencies(newSpec("v1"), "db"))
		f.stopAgent()
		f.createAgent()
		f.supervisor.deferStops.Store(true)
		teardown := f.startCall(f.TeardownPods)
		f.expectCalls([]string{"StopRun"}, "StopRun web/1")
		f.supervisor.completeStop(newRunID("web", 1))
		f.supervisor.completeStop(newRunID("db", 1))
		teardown.expectSuccess()
		f.expectCalls([]string{"StopRun"}, "StopRun web/1", "StopRun db/1")
	})
}
