package lifecycle

import (
	"strings"
	"testing"
	"time"

	"berth/internal/pod"
)

// newDeployedSimulator returns a simulator in which each of manifests has been deployed in turn, with no events.
func newDeployedSimulator(t *testing.T, manifests ...manifest) *simulator {
	s := newSimulator(t, 0)
	for _, deployed := range manifests {
		s.declareManifest(deployed)
		s.runUntilConverged()
	}
	s.events = nil
	return s
}

// forEachUpdateMode runs test with a manifest whose updates overlap, and with one whose updates do not.
func forEachUpdateMode(t *testing.T, test func(t *testing.T, base manifest)) {
	t.Run("overlap", func(t *testing.T) { test(t, manifest{id: 1, hasPodNetwork: true}) })
	t.Run("recreate", func(t *testing.T) { test(t, manifest{id: 1}) })
}

// buildSuccessor returns the next version of m.
func (m manifest) buildSuccessor(nextBehavior behavior) manifest {
	m.id++
	m.behavior = nextBehavior
	return m
}

func (s *simulator) countEvents(kind pod.EventKind) (count int) {
	for _, event := range s.events {
		if event.Kind == kind {
			count++
		}
	}
	return count
}

func (s *simulator) assertEventCount(kind pod.EventKind, expected int) {
	s.t.Helper()
	if actual := s.countEvents(kind); actual != expected {
		s.fatalf("expected %d %s events, got %d", expected, kind, actual)
	}
}

// runUntilEvent returns how long it took until the next event of the given kind.
func (s *simulator) runUntilEvent(kind pod.EventKind) time.Duration {
	s.t.Helper()
	start, count := s.now, s.countEvents(kind)
	if !s.runUntil(start.Add(time.Hour), func() bool { return s.countEvents(kind) > count }) {
		s.fatalf("no %s event within an hour", kind)
	}
	return s.now.Sub(start).Round(time.Second)
}

func (s *simulator) assertEventAfter(kind pod.EventKind, expected time.Duration) {
	s.t.Helper()
	if actual := s.runUntilEvent(kind); actual != expected {
		s.fatalf("expected a %s event after %v, got it after %v", kind, expected, actual)
	}
}

func (s *simulator) assertState(expectedState pod.UpdateState, expectedReason pod.Reason) {
	s.t.Helper()
	if status := s.buildStatus(); status.Update != expectedState || status.Reason != expectedReason {
		s.fatalf("expected %s with reason %q", expectedState, expectedReason)
	}
}

// assertConverges runs until convergence, and checks the update state and the serving manifest.
func (s *simulator) assertConverges(expected pod.UpdateState, serving manifest) {
	s.t.Helper()
	s.runUntilConverged()
	s.assertServing(expected, serving.computeHash())
}

func TestUpdate_BadReleaseIsRolledBack(t *testing.T) {
	for name, test := range map[string]struct {
		update              manifest
		expectedProvenCount int
	}{
		"startup probe never passes":        {manifest{behavior: neverReady, hasStartupProbe: true}, 0},
		"startup probe kills it after 30s":  {manifest{behavior: crashesBeforeReady, hasStartupProbe: true, startDelay: 30 * time.Second}, 0},
		"ready after 11s, crash 1.5s later": {manifest{behavior: crashesAfterReady, startDelay: 11 * time.Second}, 0},
		"crashes on pooled traffic":         {manifest{behavior: crashesOnTraffic}, 0},
		"loses readiness":                   {manifest{behavior: losesReadiness}, 0},
		"crashes every 11s":                 {manifest{behavior: crashesLate}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			forEachUpdateMode(t, func(t *testing.T, base manifest) {
				s := newDeployedSimulator(t, base)
				s.hasProxy = test.update.behavior == crashesOnTraffic
				update := test.update
				update.id = 2
				update.hasPodNetwork = base.hasPodNetwork
				s.declareManifest(update)
				s.assertConverges(pod.UpdateRolledBack, base)
				s.assertEventCount(pod.EventProven, test.expectedProvenCount)
				s.assertEventCount(pod.EventRolledBack, 1)
				s.assertHistory(pod.ResultProven, pod.ResultRolledBack)
			})
		})
	}
}

func TestUpdate_TimeToProof(t *testing.T) {
	for name, test := range map[string]struct {
		hasProxy bool
		expected time.Duration
	}{
		"no connections": {false, 11*time.Second + pod.DefaultMinReady},
		"connections":    {true, 11*time.Second + pod.DefaultMinReady + 3*time.Second + pod.DefaultMinReady},
	} {
		t.Run(name, func(t *testing.T) {
			s := newDeployedSimulator(t, manifest{id: 1, hasPodNetwork: true})
			s.hasProxy = test.hasProxy
			s.stopDuration = 3 * time.Second
			s.declareManifest(manifest{id: 2, hasPodNetwork: true, startDelay: 11 * time.Second})
			s.assertEventAfter(pod.EventProven, test.expected)
		})
	}
}

func TestUpdate_RetryPeriod(t *testing.T) {
	forEachUpdateMode(t, func(t *testing.T, base manifest) {
		s := newDeployedSimulator(t, base)
		s.declareManifest(base.buildSuccessor(crashesBeforeReady))
		s.assertEventAfter(pod.EventRolledBack, map[bool]time.Duration{true: OverlapRetryPeriod, false: briefRetryPeriod}[base.hasPodNetwork])
	})
}

func TestUpdate_DatabaseOutage(t *testing.T) {
	for name, test := range map[string]struct {
		startDelay, outageAfter, outage time.Duration
		database                        databaseUse
	}{
		"1s at the start":           {0, 0, time.Second, databaseAtStart},
		"1s at a slow start":        {2500 * time.Millisecond, 2 * time.Second, time.Second, databaseAtStart},
		"1s before the proof":       {0, 5 * time.Second, time.Second, databaseAlways},
		"1s in the rollback window": {0, 30 * time.Second, time.Second, databaseAlways},
		"5m at the start":           {0, 0, 5 * time.Minute, databaseAlways},
		"5m in the rollback window": {0, 30 * time.Second, 5 * time.Minute, databaseAlways},
	} {
		t.Run(name, func(t *testing.T) {
			forEachUpdateMode(t, func(t *testing.T, base manifest) {
				base.database = test.database
				base.startDelay = test.startDelay
				s := newDeployedSimulator(t, base)
				deployDuringOutage := func(update manifest) {
					s.declareManifest(update)
					s.runFor(test.outageAfter)
					s.stopDatabase(test.outage)
				}
				good := base.buildSuccessor(healthy)
				deployDuringOutage(good)
				s.assertConverges(pod.UpdateCurrent, good)
				s.assertHistory(pod.ResultProven, pod.ResultProven)
				deployDuringOutage(good.buildSuccessor(crashesAfterReady))
				s.assertConverges(pod.UpdateRolledBack, good)
				s.assertEventCount(pod.EventFailed, 0)
			})
		})
	}
}

func TestReattempt_RestoresSubstituteAfterOutage(t *testing.T) {
	for _, updateBehavior := range []behavior{crashesAfterReady, unparsable} {
		base := manifest{id: 1, database: databaseAlways}
		s := newDeployedSimulator(t, base)
		good := base.buildSuccessor(healthy)
		s.declareManifest(good)
		s.runUntilEvent(pod.EventProven)
		s.declareManifest(good.buildSuccessor(updateBehavior))
		s.runFor(30 * time.Second)
		expected := s.buildStatus().Update
		s.stopDatabase(time.Minute)
		s.assertConverges(expected, good)
	}
}

func TestReattempt_EndsIfTheTargetKeepsCrashing(t *testing.T) {
	forEachUpdateMode(t, func(t *testing.T, base manifest) {
		base.behavior = crashesLate
		s := newDeployedSimulator(t, base)
		s.declareManifest(base.buildSuccessor(crashesBeforeReady))
		s.runUntilConverged()
		s.assertState(pod.UpdateRolledBack, pod.ReasonContainerFailed)
		if count := s.countEvents(pod.EventRolledBack); count > 2*maxAttemptsWhileReady+1 {
			s.fatalf("got %d rollbacks", count)
		}
	})
}

func TestUpdate_HostFaultIsNotHeldAgainstRelease(t *testing.T) {
	forEachUpdateMode(t, func(t *testing.T, base manifest) {
		for _, faultAfter := range []time.Duration{0, 5 * time.Second, 30 * time.Second} {
			s := newDeployedSimulator(t, base)
			good := base.buildSuccessor(healthy)
			s.declareManifest(good)
			s.runFor(faultAfter)
			s.startHostFault(10 * time.Minute)
			s.crashReadyRuns(func(*simulatedRun) bool { return true })
			s.assertConverges(pod.UpdateCurrent, good)
			s.assertEventCount(pod.EventRolledBack, 0)
		}
	})
}

func TestReadyDeadline_CountsOnlyProbedTime(t *testing.T) {
	for name, interrupt := range map[string]func(*simulator){
		"agent is killed": func(s *simulator) { s.killAgent(time.Hour) },
		"agent is paused": func(s *simulator) { s.pauseAgent(time.Hour) },
		"clock steps":     func(s *simulator) { s.wallClockOffset = 10 * time.Minute },
		"host has a fault": func(s *simulator) {
			s.hostFaultUntil = s.now.Add(time.Hour)
			s.runFor(time.Minute)
			s.assertState(pod.UpdateProgressing, pod.ReasonHostFault)
			s.runFor(59 * time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newDeployedSimulator(t, manifest{id: 1})
			s.declareManifest(manifest{id: 2, behavior: neverReady})
			s.runFor(36 * time.Second)
			interrupt(s)
			s.assertEventAfter(pod.EventRolledBack, 24*time.Second)
		})
	}
}

func TestBoot_ProvenRevisionIsNotOnTrial(t *testing.T) {
	s := newDeployedSimulator(t, manifest{id: 1, database: databaseAtStart})
	deployed := manifest{id: 2, database: databaseAtStart}
	s.declareManifest(deployed)
	s.runUntilEvent(pod.EventProven)
	s.rebootHost()
	s.stopDatabase(6 * time.Second)
	s.assertConverges(pod.UpdateCurrent, deployed)
	s.assertEventCount(pod.EventFailed, 0)
	s.assertEventCount(pod.EventRolledBack, 0)
}

func TestRollbackWindow_SurvivesInterruptions(t *testing.T) {
	for name, interrupt := range map[string]func(*simulator){
		"agent restart": (*simulator).restartAgent,
		"reboot":        (*simulator).rebootHost,
		"repair":        func(s *simulator) { s.loseRun(s.record.Current.RunNumber) },
		"failed update": func(s *simulator) { s.declareManifest(manifest{id: 3, behavior: crashesBeforeReady}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newDeployedSimulator(t, manifest{id: 1})
			s.declareManifest(manifest{id: 2, behavior: crashesLate})
			s.runUntilEvent(pod.EventProven)
			interrupt(s)
			s.assertConverges(pod.UpdateRolledBack, manifest{id: 1})
		})
	}
}

func TestRollbackWindow_Limits(t *testing.T) {
	crashRun := func(s *simulator, exitedCleanly bool) {
		run := s.runs[s.record.Current.RunNumber]
		s.failProcess(s.record.Current.RunNumber)
		run.Failures[len(run.Failures)-1].ExitedCleanly = exitedCleanly
		s.runFor(time.Second)
	}
	for name, test := range map[string]struct {
		delay         time.Duration
		crashCount    int
		exitedCleanly bool
		expected      pod.UpdateState
	}{
		"2 crashes":        {0, 2, false, pod.UpdateCurrent},
		"3 crashes":        {0, 3, false, pod.UpdateRolledBack},
		"exit code 0":      {0, 4, true, pod.UpdateCurrent},
		"after the window": {simulatedRollbackWindow - 1500*time.Millisecond, 4, false, pod.UpdateCurrent},
	} {
		t.Run(name, func(t *testing.T) {
			s := newDeployedSimulator(t, manifest{id: 1})
			s.declareManifest(manifest{id: 2})
			s.runUntilEvent(pod.EventProven)
			s.runFor(test.delay)
			for range test.crashCount {
				crashRun(s, test.exitedCleanly)
			}
			s.runUntilConverged()
			if s.buildStatus().Update != test.expected || len(s.record.Fallbacks) > 0 || !s.requeueAt.IsZero() {
				s.fatalf("expected %s, with no fallback and no requeue", test.expected)
			}
		})
	}
}

func TestRollbackWindow_LostReadiness(t *testing.T) {
	s := newDeployedSimulator(t, manifest{id: 1})
	s.declareManifest(manifest{id: 2})
	s.runUntilEvent(pod.EventProven)
	run := s.runs[s.record.Current.RunNumber]
	run.Ready = false
	s.oracle.recordFailure(run, RunFailure{})
	s.assertEventAfter(pod.EventRolledBack, simulatedReadyDeadline)
}

func TestStandby_FailureRestoresProvenRevision(t *testing.T) {
	base := manifest{id: 1, hasPodNetwork: true}
	s := newDeployedSimulator(t, base)
	crashing := base.buildSuccessor(crashesAfterReady)
	s.declareManifest(crashing)
	s.runUntilEvent(pod.EventReady)
	s.declareManifest(crashing.buildSuccessor(neverReady))
	s.runFor(5 * time.Second)
	if serving := s.runs[s.servingRun]; serving == nil || serving.manifest != base {
		s.fatalf("manifest 1 does not serve after the standby run has crashed")
	}
	s.assertConverges(pod.UpdateRolledBack, base)
	s.assertHistory(pod.ResultProven, pod.ResultRolledBack, pod.ResultRolledBack)
}

func TestRollback_AdviceWorks(t *testing.T) {
	for name, test := range map[string]struct {
		behavior behavior
		annotate func(*manifest)
	}{
		"berth/rollback":       {crashesBeforeReady, func(m *manifest) { m.rollbackTrue = true }},
		"berth/shared-volumes": {crashesBeforeReady, func(m *manifest) { m.sharesVolume = true }},
		"in the window":        {crashesLate, func(m *manifest) { m.rollbackTrue = true }},
	} {
		t.Run(name, func(t *testing.T) {
			base := manifest{id: 1, hasPersistentData: true}
			s := newDeployedSimulator(t, base)
			bad := base.buildSuccessor(test.behavior)
			s.declareManifest(bad)
			s.runUntilEvent(pod.EventFailed)
			if status := s.buildStatus(); status.Update != pod.UpdateFailed || !strings.Contains(status.Message, `berth/rollback: "true"`) {
				s.fatalf("expected Failed with advice")
			}
			test.annotate(&bad)
			s.declareManifest(bad)
			s.intent.RetryToken = "written by apply"
			s.assertEventAfter(pod.EventRolledBack, 0)
			s.assertConverges(pod.UpdateRolledBack, base)
			if strings.Contains(s.buildStatus().Message, "not rolled back") {
				s.fatalf("the message still has the advice")
			}
		})
	}
}

func TestUpdate_SupervisorStartsPendingRun(t *testing.T) {
	s := newDeployedSimulator(t, manifest{id: 1})
	s.stopDuration = 5 * time.Second
	s.declareManifest(manifest{id: 2})
	s.runFor(time.Second)
	s.killAgent(time.Minute)
	if run := s.runs[2]; !run.Ready {
		s.fatalf("run 2 was not started without the agent")
	}
	s.assertConverges(pod.UpdateCurrent, manifest{id: 2})
	s.assertEventCount(pod.EventLaunched, 1)
}

func TestHealthCheck_GatesOnlyAfterAPass(t *testing.T) {
	for _, previousResult := range []HealthCheckState{HealthCheckPassing, HealthCheckFailing, HealthCheckUnknown} {
		expected := previousResult == HealthCheckPassing
		base := manifest{id: 1, hasPodNetwork: true, hasHealthCheck: true}
		s := newDeployedSimulator(t, base)
		s.runs[1].HealthCheck = previousResult
		for update := range 2 {
			base = base.buildSuccessor(neverReady)
			s.declareManifest(base)
			s.runUntilEvent(pod.EventLaunched)
			overlaps := s.record.Standby != nil
			if s.record.Current.HealthCheckGates != expected || overlaps != expected || s.buildStatus().Strategy.Overlap != expected {
				s.fatalf("update %d after result %v: expected gating and overlap to be %v", update, previousResult, expected)
			}
		}
	}
}

func TestBuildStatus_CrashLoop(t *testing.T) {
	s := newDeployedSimulator(t, manifest{id: 1})
	s.failProcess(1)
	s.runs[1].Containers = []pod.ContainerStatus{{Name: "app", CrashLoop: true, RestartCount: 3}}
	s.assertState(pod.UpdateCurrent, pod.ReasonCrashLoop)
}
