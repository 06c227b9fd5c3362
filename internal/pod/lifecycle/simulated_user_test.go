package lifecycle

import (
	"maps"
	"slices"
	"time"
)

func (s *simulator) generateManifest() manifest {
	generated := manifest{
		id: len(s.manifests) + 1, isJob: s.withProbability(12), hasPersistentData: s.withProbability(25), hasPodNetwork: s.withProbability(65),
		startDelay: pickRandom(s.rng, 0, 0, 2500*time.Millisecond, 11*time.Second, 40*time.Second),
		database:   pickRandom(s.rng, noDatabase, noDatabase, databaseAtStart, databaseAlways),
	}
	if s.withProbability(55) {
		generated.behavior = behavior(s.rng.IntN(int(behaviorCount)))
	}
	generated.rollbackTrue = s.withProbability(15)
	generated.deferUpdates = generated.isJob && s.withProbability(30)
	generated.rollbackFalse = !generated.rollbackTrue && s.withProbability(8)
	generated.sharesVolume = generated.hasPersistentData && s.withProbability(25)
	return generated
}

// injectRandomEvent makes one random change to the source, the host, the clock or an operation.
func (s *simulator) injectRandomEvent() {
	operations := s.listOperations()
	switch roll := s.rng.IntN(100); {
	case roll < 16:
		s.editSource()
	case roll < 26:
		s.injectFault()
	case roll < 32 && s.hasStoredRecord():
		s.runCommand(command(s.rng.IntN(int(commandCount))))
	case roll < 40:
		s.hasSnapshot = true
	case roll < 58:
		s.runFor(pickRandom(s.rng, 100*time.Millisecond, time.Second, 3*time.Second, 12*time.Second, 25*time.Second))
	case roll < 88 && len(operations) > 0:
		s.runOperation(pickRandom(s.rng, operations...), s.withProbability(15))
	default:
		s.advanceClock(time.Duration(s.rng.IntN(8000))*time.Millisecond, true)
	}
}

func (s *simulator) editSource() {
	switch roll := s.rng.IntN(16); {
	case roll < 6 || s.declared == nil && len(s.manifests) == 0:
		s.declareManifest(s.generateManifest())
	case roll < 8:
		for range 3 {
			s.declareManifest(s.generateManifest())
			s.runFor(pickRandom(s.rng, 100*time.Millisecond, time.Second, 4*time.Second))
		}
	case roll < 10 || s.declared == nil:
		s.declareManifest(s.manifests[pickRandom(s.rng, slices.Sorted(maps.Keys(s.manifests))...)])
	case roll < 12:
		equivalent := *s.declared
		equivalent.comment++
		equivalent.rollbackTrue = equivalent.rollbackTrue || s.withProbability(30)
		equivalent.rollbackFalse = equivalent.rollbackFalse && !equivalent.rollbackTrue
		s.declareManifest(equivalent)
	case roll < 13:
		s.tracef("delete the key")
		s.declared = nil
	default:
		s.tracef("move the tag")
		s.tagVersions[s.declared.id]++
		if s.withProbability(70) {
			s.runCommand(commandRefresh)
		}
	}
}

func (s *simulator) injectFault() {
	duration := pickRandom(s.rng, time.Second, time.Second, 6*time.Second, 30*time.Second, 90*time.Second)
	switch roll := s.rng.IntN(10); {
	case roll < 1:
		s.rebootHost()
	case roll < 2 && len(s.runs) > 0:
		s.loseRun(pickRandom(s.rng, s.listRunNumbers()...))
	case roll < 4:
		s.stopDatabase(duration)
	case roll < 6:
		s.startHostFault(duration)
	case roll < 7:
		s.pauseAgent(duration)
	case roll < 9:
		s.killAgent(duration)
	default:
		s.tracef("step the wall clock")
		s.wallClockOffset += pickRandom(s.rng, -10*time.Minute, 10*time.Minute)
	}
}

// command is a simulated `berth` command, or the refresh that berth/auto-update requests.
type command int

const (
	commandStop command = iota
	commandStartOrRestart
	commandStart
	commandRetry
	commandRollback
	commandRefresh
	commandCount
)

func (s *simulator) runCommand(selected command) {
	switch {
	case selected == commandStop:
		s.tracef("berth stop")
		s.record = s.record.RequestStop()
	case selected == commandRefresh:
		s.tracef("refresh")
		s.record = s.record.RequestRefresh()
	case s.record.StopRequested:
		s.tracef("berth start")
		s.record = s.record.RequestStart()
	case selected == commandStartOrRestart:
		s.tracef("berth restart")
		s.record = s.record.RequestRestart()
	case selected == commandRetry:
		s.tracef("berth retry")
		s.record = s.record.RequestRetry()
	case selected == commandRollback:
		_ = s.requestRollback(pickRandom(s.rng, 0, 0, 1+s.rng.IntN(6))) // most histories have no such entry
	}
	if s.record.Restart.Phase == RestartRequested {
		s.oracle.restartRequested = true
		clear(s.oracle.startedJobs)
	}
}

// requestRollback does what `berth rollback --to number` does.
func (s *simulator) requestRollback(number int) error {
	entry, err := s.record.SelectRollbackEntry(number)
	if err != nil {
		return err
	}
	s.tracef("berth rollback --to %d: %v", entry.Number, entry.Images)
	intent := s.manifests[entry.ManifestHash].buildIntent()
	digests := map[string]string{"app": entry.Images[0].Digest}
	target := Revision{Declaration: intent.Declaration, IntentHash: intent.Hash, Spec: *intent.Spec, Digests: digests}
	s.record = s.record.RequestRollback(target)
	return nil
}
