package lifecycle

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"berth/internal/pod"
)

var historyCount = flag.Uint64("histories", 200, "number of seeded histories in the model test; other randomized tests run fewer")

func TestModel_InvariantsHoldInEveryHistory(t *testing.T) {
	for seed := range *historyCount {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			newSimulator(t, seed).runHistory()
		})
	}
}

// runHistory injects 120 random events, kills the agent in 3% of the reconciles that follow them, and checks liveness.
func (s *simulator) runHistory() {
	s.hasProxy = s.withProbability(50)
	s.stopDuration = pickRandom(s.rng, 0, 0, 3*time.Second, 12*time.Second)
	for range 2 {
		for range 60 {
			s.injectRandomEvent()
			s.reconcilePod(s.withProbability(3))
		}
		s.runUntilConverged()
		s.checkConvergedState()
	}
	s.checkLiveness()
}

// checkConvergedState checks the invariants that hold after runUntilConverged.
func (s *simulator) checkConvergedState() {
	s.oracle.restartRequested = false
	status := s.buildStatus()
	isRequestInProgress, _ := s.record.GetRollbackRequest()
	switch declared := s.declared; {
	case declared == nil:
		if len(s.runs) > 0 || s.hasStoredRecord() {
			s.fatalf("a deleted pod still has runs or a record")
		}
	case len(s.runs) > 1:
		s.fatalf("expected at most 1 run, got %d", len(s.runs))
	case s.record.StopRequested:
		if len(s.runs) > 0 || status.Phase != pod.PhaseStopped {
			s.fatalf("the pod is not stopped after a stop request")
		}
	case isRequestInProgress || s.record.Restart.Phase != RestartNone && s.record.Current != nil && !s.record.Current.IsSuspended():
		s.fatalf("a requested rollback or restart has not ended")
	case status.Update == pod.UpdateProgressing && !s.record.isUpdateDeferred():
		s.fatalf("the update does not end")
	case s.record.isUpdateDeferred(), s.record.Pin != nil:
	case s.record.IsCompleted() && s.record.Current.Result.ExitCode == pod.ExitCodeLost:
	case declared.behavior == healthy && status.Update == pod.UpdateRolledBack && s.oracle.metOutage[s.record.Rollback.Digests["app"]]:
		// The rollback target has not failed in the outage, which therefore looks like a fault of the release.
	case declared.behavior == healthy:
		if status.Update != pod.UpdateCurrent || status.RevisionHash != s.intent.Hash || status.Ready == declared.isJob {
			s.fatalf("a healthy manifest is not deployed")
		}
	case status.Update == pod.UpdateCurrent && declared.behavior != crashesLate:
		s.fatalf("a failing manifest is Current")
	}
}

// checkLiveness checks that, from any state, a good release ends Current despite a fault, and that a bad one then ends
// RolledBack with the good one serving, also after a reboot.
func (s *simulator) checkLiveness() {
	if s.record.StopRequested {
		s.runCommand(commandStart)
	}
	release := manifest{id: len(s.manifests) + 1, hasPodNetwork: s.withProbability(50), database: databaseAtStart}
	outage := pickRandom(s.rng, time.Second, 40*time.Second, 3*time.Minute)
	release.startDelay = pickRandom(s.rng, 0, 2500*time.Millisecond, 11*time.Second)
	if outage > time.Second {
		release.database = databaseAlways
		release.startDelay = min(release.startDelay, 2500*time.Millisecond)
	}
	s.declareManifest(release)
	if s.hasStoredRecord() {
		s.runCommand(commandStartOrRestart)
	}
	s.runUntilConverged()

	release.id++
	s.deployWithFault(release, outage)
	good := s.intent.Hash
	s.assertServing(pod.UpdateCurrent, good)

	release.id++
	release.behavior = behavior(1 + s.rng.IntN(int(failsToStart)))
	// A fault may outlast the rollback window, after which a late crash no longer causes a rollback.
	if release.behavior == crashesLate {
		s.declareManifest(release)
		s.runUntilConverged()
	} else {
		s.deployWithFault(release, outage)
	}
	s.assertServing(pod.UpdateRolledBack, good)
	s.rebootHost()
	s.runUntilConverged()
	s.assertServing(pod.UpdateRolledBack, good)
}

// deployWithFault declares release, injects a fault of the given duration soon afterwards, and runs until convergence.
func (s *simulator) deployWithFault(release manifest, duration time.Duration) {
	s.declareManifest(release)
	s.runFor(pickRandom(s.rng, 0, 2*time.Second, 5*time.Second, 14*time.Second, 30*time.Second))
	pickRandom(s.rng, s.stopDatabase, s.stopDatabase, s.startHostFault, s.pauseAgent, s.killAgent)(duration)
	s.runUntilConverged()
}

// assertServing checks the update state, and that a run of the manifest revisionHash receives the client's requests.
func (s *simulator) assertServing(expected pod.UpdateState, revisionHash pod.Hash) {
	s.t.Helper()
	status, serving := s.buildStatus(), s.runs[s.servingRun]
	if status.Update != expected || !status.Ready || status.RevisionHash != revisionHash {
		s.fatalf("expected %s with manifest %d ready", expected, s.manifests[revisionHash].id)
	}
	if serving == nil || serving.manifest.id != s.manifests[revisionHash].id {
		s.fatalf("manifest %d does not receive the requests", s.manifests[revisionHash].id)
	}
}
