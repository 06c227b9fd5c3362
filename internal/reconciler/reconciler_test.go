package reconciler_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/prober"
	"berth/internal/state/podstore"
	supervisorclient "berth/internal/supervisor/client"
	"berth/test/testutil"
)

func TestDeploy_FirstRevision(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		hash := f.declarePod("web", newSpec("v1"))
		f.expectCalls([]string{"Prepare", "Provision", "Start", "RunPost"},
			"PrepareRevision web v1", "ProvisionRun web/1", "StartRun web/1", "RunPostLaunchSteps web")
		status := f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonStabilizing)
		if !status.Ready || status.Phase != pod.PhaseRunning || status.RevisionHash != hash || status.Containers[0].Digest != "digest-of-v1" {
			t.Fatalf("expected a ready run of revision %s, got %+v", hash, status)
		}

		f.advanceTime(pod.DefaultMinReady - time.Millisecond)
		f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonStabilizing)
		f.advanceTime(time.Millisecond)
		f.expectUpdate("web", pod.UpdateCurrent, "")
		expectSlice(t, "events", f.events.listKinds("web"), pod.EventPrepared, pod.EventLaunched, pod.EventReady, pod.EventProven)
		testutil.AssertEqual(t, "unreleased revisions", f.launcher.unreleasedCount.Load(), 0)
		testutil.AssertEqual(t, "failure count", f.metrics.failureCount.Load(), 0)
	})
}

func TestReconcile_SteadyStateWritesNothing(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.calls.resetCalls()
		changed := f.snapshots.Changed()
		f.reconcilePod("web")
		f.advanceTime(time.Hour)
		expectSlice(t, "calls", slices.Compact(f.calls.listCalls("")), "RouteTraffic web/1 false")
		select {
		case <-changed:
			t.Fatal("an unchanged snapshot was broadcast")
		default:
		}
	})
}

func TestReconcile_SavesRecordBeforeEffects(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		requireStored := func(method string, isStored func(lifecycle.Record) bool) {
			f.calls.setInterceptor(method, func(context.Context) error {
				if record := f.records.stored.getValue("web"); !isStored(record) {
					t.Errorf("%s preceded the save of its record; the stored record is %+v", method, record)
				}
				return nil
			})
		}
		requireStored("PrepareRevision web v1", func(record lifecycle.Record) bool { return record.IntentHash != "" })
		requireStored("ProvisionRun web/1", func(record lifecycle.Record) bool { return record.FindInstance(1) != nil })
		requireStored("StartRun web/1", func(record lifecycle.Record) bool {
			return record.Current != nil && !record.Current.LaunchedAt.IsZero()
		})
		requireStored("RouteTraffic web/1", func(record lifecycle.Record) bool { return record.RoutedRun == 1 })
		requireStored("StopRun web/1", func(record lifecycle.Record) bool { return record.Current.RunNumber == 2 })
		f.deployPod("web", newSpec("v1"))
		f.deployPod("web", newSpec("v2"))
		f.expectCalls([]string{"Start", "Stop", "Sync"}, "StartRun web/1", "StopRun web/1", "StartRun web/2")
	})
}

func TestReconcile_SyncsRecordBeforeUpdateWithPersistentData(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		spec := newSpec("v2")
		spec.Volumes = []pod.Volume{{Name: "data", NamedVolume: "data"}}
		spec.Containers[0].Mounts = []pod.Mount{{Volume: "data", Path: "/data"}}
		f.calls.resetCalls()
		f.calls.setInterceptor("SyncRecord", failWith(errors.New("I/O error")))
		f.declarePod("web", spec)
		f.advanceTime(time.Minute)
		f.expectUpdate("web", pod.UpdateRetrying, pod.ReasonReconcileFailed)
		f.expectCalls([]string{"Start", "Stop"})

		// Only the first plan has SyncRecord set, so the worker must remember it.
		f.calls.resetCalls()
		f.calls.setInterceptor("SyncRecord", nil)
		f.reconcilePod("web")
		f.expectCalls([]string{"Start", "Stop", "Sync"}, "SyncRecord web", "StopRun web/1", "StartRun web/2")
	})
}

func TestReconcile_FailedSaveAppliesNothing(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.calls.setInterceptor("SaveRecord", failWith(errors.New("disk full")))
		f.declarePod("web", newSpec("v1"))
		f.advanceTime(2 * time.Second)
		testutil.AssertEqual(t, "message", f.expectUpdate("web", pod.UpdateRetrying, pod.ReasonReconcileFailed).Message, "disk full")
		expectSlice(t, "calls", slices.Compact(f.calls.listCalls("")), "SaveRecord web")
		expectSlice(t, "intervals", f.calls.listIntervals("SaveRecord"), 250*time.Millisecond, 500*time.Millisecond, time.Second)
		expectSlice(t, "events", f.events.listKinds("web"))
		testutil.AssertEqual(t, "failure count", f.metrics.failureCount.Load(), 4)

		f.calls.setInterceptor("SaveRecord", nil)
		f.advanceTime(2*time.Second + proveDuration)
		f.expectUpdate("web", pod.UpdateCurrent, "")
	})
}

func TestReconcile_FailedRouteKeepsPreviousRun(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.calls.setInterceptor("RouteTraffic", failWith(pod.WithReason(errors.New("netlink error"), pod.ReasonNetworkFailed)))
		f.declarePod("web", newSpec("v2"))
		f.expectUpdate("web", pod.UpdateRetrying, pod.ReasonNetworkFailed)
		f.expectCallCount("StopRun", 0)
	})
}

func TestReconcile_SupervisorUnavailable(t *testing.T) {
	for _, method := range []string{"ProvisionRun", "StartRun"} {
		t.Run(method, func(t *testing.T) {
			runTest(t, func(t *testing.T, f *fixture) {
				f.calls.setInterceptor(method, func(context.Context) error {
					f.supervisor.closeConnection()
					return supervisorclient.ErrUnavailable
				})
				f.declarePod("web", newSpec("v1"))
				f.advanceTime(time.Minute)
				f.expectCallCount(method, 1)
				testutil.AssertEqual(t, "update", f.getStatus("web").Update, pod.UpdateProgressing)

				f.calls.setInterceptor(method, nil)
				f.supervisor.restoreConnection()
				testutil.AssertEqual(t, "ready", f.getStatus("web").Ready, true)
				f.expectCalls([]string{method}, method+" web/1", method+" web/1")
				expectSlice(t, "Retrying events", f.events.listMessages("web", pod.EventRetrying))
				testutil.AssertEqual(t, "failure count", f.metrics.failureCount.Load(), 0)
			})
		})
	}
}

func TestReconcile_DisconnectIsNotALostRun(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.supervisor.closeConnection()
		f.restartAgent()
		f.advanceTime(time.Minute)
		f.supervisor.restoreConnection()
		testutil.AssertEqual(t, "run number", f.expectUpdate("web", pod.UpdateCurrent, "").RunNumber, 1)
		f.expectCallCount("ProvisionRun", 1)
	})
}

func TestUpdate_CrashRollsBack(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		goodHash := f.deployPod("web", newSpec("v1"))
		badHash := f.declarePod("web", newSpec("v2"))
		f.calls.resetCalls()
		f.supervisor.crashTask(newRunID("web", 2), supervisorapi.ReasonError, "")
		f.advanceTime(time.Hour)
		status := f.expectUpdate("web", pod.UpdateRolledBack, pod.ReasonContainerFailed)
		if !status.Ready || status.RevisionHash != goodHash || status.IntentHash != badHash {
			t.Fatalf("expected revision %s to be ready under intent %s, got %+v", goodHash, badHash, status)
		}
		f.expectCalls([]string{"Prepare", "Stop", "Start"}, "StopRun web/2", "StartRun web/3")
		testutil.AssertEqual(t, "RolledBack events", len(f.events.listMessages("web", pod.EventRolledBack)), 1)
	})
}

func TestUpdate_OverlapRoutesBeforeStop(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		spec := newSpec("v2")
		spec.Policy.UpdateMode = pod.UpdateOverlap
		f.calls.resetCalls()
		f.deployPod("web", spec)
		expectSlice(t, "calls", slices.Compact(f.calls.listCalls("Start", "Stop", "RouteTraffic web/2")),
			"StartRun web/2", "RouteTraffic web/2 true", "RouteTraffic web/2 false", "StopRun web/1", "RouteTraffic web/2 false")
	})
}

func TestUpdate_RetainsUnsentLogs(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.logs.unsent.setValue("web", []int{1})
		for _, image := range []string{"v1", "v2", "v3", "v4"} {
			f.deployPod("web", newSpec(image))
		}
		expectSlice(t, "retained logs", f.logs.retained.getValue("web"), 1, 3, 4)
		f.logs.unsent.deleteValue("web")
		f.reconcilePod("web")
		expectSlice(t, "retained logs", f.logs.retained.getValue("web"), 3, 4)
	})
}

func TestListDigests_IncludesRollbackTarget(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		listDigests := func() []string { return slices.Compact(slices.Sorted(slices.Values(f.ListDigests()))) }
		f.deployPod("web", newSpec("v1"))
		f.declarePod("web", newSpec("v2"))
		expectSlice(t, "digests", listDigests(), "digest-from-launcher", "digest-of-v1", "digest-of-v2")
		f.advanceTime(proveDuration + pod.DefaultRollbackWindow)
		expectSlice(t, "digests", listDigests(), "digest-from-launcher", "digest-of-v2")
	})
}

func TestRun_AdoptsRunningPod(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.calls.resetCalls()
		f.stopAgent()
		f.createAgent()
		testutil.AssertEqual(t, "ready before Run", f.expectUpdate("web", pod.UpdateCurrent, "").Ready, true)
		f.restartAgent()
		f.advanceTime(time.Hour)
		expectSlice(t, "calls", slices.Compact(f.calls.listCalls("")), "RouteTraffic web/1 false")
	})
}

func TestRun_WaitsForSourceTimeout(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.stopAgent()
		f.supervisor.removeRun(newRunID("web", 1))
		f.intents.unsynced.Store(true)
		f.calls.resetCalls()
		f.createAgent()
		f.runAgent(make(chan struct{}))
		f.advanceTime(sourceTimeout - time.Millisecond)
		f.expectCallCount("", 0)
		f.advanceTime(time.Millisecond)
		f.expectCallCount("StartRun web/1", 0)
		f.expectCallCount("StartRun", 1)
	})
}

func TestLoadRecords_CorruptRecord(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.stopAgent()
		f.createAgent()
		f.LoadRecords(podstore.LoadResult{Corrupt: map[pod.Name]error{"web": errors.New("invalid JSON")}})
		expectSlice(t, "Repaired events", f.events.listMessages("web", pod.EventRepaired), "invalid JSON")
		testutil.AssertEqual(t, "queue length", f.queue.Len(), 1)
	})
}

func TestRun_BlockedPodDoesNotBlockOthers(t *testing.T) {
	for _, method := range []string{"SaveRecord", "PrepareRevision", "ProvisionRun", "RouteTraffic", "StartRun"} {
		t.Run(method, func(t *testing.T) {
			runTest(t, func(t *testing.T, f *fixture) {
				unblock := make(chan struct{})
				defer close(unblock)
				f.calls.setInterceptor(method+" slow", blockUntilClosed(unblock))
				f.declarePod("slow", newSpec("v1"))
				f.deployPod("web", newSpec("v1"))
				testutil.RequireNoError(t, f.Restart(t.Context(), "web"))

				// The blocked pod is not reconciled by a second goroutine.
				f.reconcilePod("slow")
				f.expectCallCount(method+" slow", 1)
			})
		})
	}
}

func TestRemoval_AfterGracePeriod(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.setProbeState(1, prober.State{Ready: true})
		f.deployPod("web", newProbedSpec())
		f.calls.resetCalls()
		f.deleteIntent("web")
		f.advanceTime(pod.DefaultDeletionGracePeriod - time.Millisecond)
		f.expectUpdate("web", pod.UpdateCurrent, pod.ReasonDeletionPending)
		f.expectCallCount("StopRun", 0)

		f.advanceTime(time.Millisecond)
		f.expectCalls([]string{"Stop", "Release", "Finalize", "Delete"},
			"StopRun web/1", "ReleaseRun web/1", "FinalizePod web", "DeleteRecord web")
		testutil.AssertEqual(t, "Removed events", len(f.events.listMessages("web", pod.EventRemoved)), 1)
		testutil.AssertEqual(t, "snapshot count", len(f.snapshots.List()), 0)
		testutil.AssertEqual(t, "probe target count", len(f.prober.targets.getValue("web")), 0)
		expectSlice(t, "digests", f.ListDigests(), "digest-from-launcher")
	})
}

func TestRemoval_FailedCleanupKeepsRecord(t *testing.T) {
	for _, method := range []string{"ReleaseRun", "FinalizePod", "DeleteRecord"} {
		t.Run(method, func(t *testing.T) {
			runTest(t, func(t *testing.T, f *fixture) {
				f.deployPod("web", newSpec("v1"))
				f.calls.setInterceptor(method, failWith(errors.New("device busy")))
				f.deleteIntent("web")
				f.advanceTime(time.Minute)
				testutil.AssertEqual(t, "phase", f.getStatus("web").Phase, pod.PhaseTerminating)
				expectSlice(t, "records", f.records.stored.listKeys(), "web")

				f.calls.setInterceptor(method, nil)
				f.advanceTime(time.Minute)
				expectSlice(t, "records", f.records.stored.listKeys())
				testutil.AssertEqual(t, "Removed events", len(f.events.listMessages("web", pod.EventRemoved)), 1)
			})
		})
	}
}

func TestReconcile_UnknownPodLeavesNoState(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.reconcilePod("unknown")
		f.expectCallCount("", 0)
		testutil.AssertEqual(t, "snapshot count", len(f.snapshots.List()), 0)
	})
}

func TestResync_RemovesOrphans(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v1"))
		f.launcher.hostRuns.setValue(newRunID("web", 7), true)
		f.launcher.hostRuns.setValue(newRunID("files", 3), true)
		f.supervisor.setListener(func(pod.Name) {})
		f.supervisor.createRun(newRunID("process", 4), newSpec("v1"))
		f.supervisor.startRun(newRunID("process", 4))
		f.supervisor.setListener(f.queue.Add)

		testutil.RequireNoError(t, f.Resync(t.Context()))
		synctest.Wait()
		expectSlice(t, "calls", slices.Sorted(slices.Values(f.calls.listCalls("Stop", "Release", "RemoveOrphans"))),
			"ReleaseRun files/3", "ReleaseRun process/4", "ReleaseRun web/7", "RemoveOrphans", "StopRun process/4")
		expectSlice(t, "records", f.records.stored.listKeys(), "web")
	})
}

func TestResync_ContinuesAfterRescanError(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.launcher.hostRuns.setValue(newRunID("files", 3), true)
		f.calls.setInterceptor("Rescan", failWith(errors.New("permission denied")))
		expectErrorText(t, f.Resync(t.Context()), "permission denied")
		synctest.Wait()
		f.expectCallCount("ReleaseRun files/3", 1)
		f.expectCallCount("RemoveOrphans", 1)
	})
}
