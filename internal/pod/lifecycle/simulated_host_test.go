package lifecycle

import (
	"maps"
	"slices"
	"time"

	"berth/internal/pod"
)

// simulatedHost is the supervisor, the database, and a client that sends requests all the time.
type simulatedHost struct {
	runs map[int]*simulatedRun
	// routedRun receives new connections, and servingRun the client's requests. If hasProxy is set, the client keeps its
	// connection until the process exits.
	routedRun, servingRun int
	hasProxy              bool
	// stopDuration is how long a process needs to exit after its stop signal.
	stopDuration    time.Duration
	pendingStartRun int
	isAgentGone     bool

	databaseDownUntil, hostFaultUntil time.Time
}

// simulatedRun is the supervisor's state of a run.
type simulatedRun struct {
	RunState
	manifest manifest
	// digest identifies the revision.
	digest              string
	isProcessRunning    bool
	consecutiveFailures int
	// changeAt is the time of the next state change, or zero.
	changeAt time.Time
}

func (s *simulator) listRunNumbers() []int { return slices.Sorted(maps.Keys(s.runs)) }

func (s *simulator) getHostFault() string {
	if s.now.Before(s.hostFaultUntil) {
		return "the disk is full"
	}
	return ""
}

// startHostFault also crashes half of the running services. Until the fault ends, every service crashes at its start.
func (s *simulator) startHostFault(duration time.Duration) {
	s.tracef("fill the disk for %v", duration)
	s.hostFaultUntil = findLatest(s.hostFaultUntil, s.now.Add(duration))
	s.crashReadyRuns(func(*simulatedRun) bool { return s.withProbability(50) })
}

func (s *simulator) stopDatabase(duration time.Duration) {
	s.tracef("stop the database for %v", duration)
	s.databaseDownUntil = findLatest(s.databaseDownUntil, s.now.Add(duration))
	s.crashReadyRuns(func(run *simulatedRun) bool { return run.manifest.database == databaseAlways })
}

func (s *simulator) crashReadyRuns(isAffected func(*simulatedRun) bool) {
	for _, runNumber := range s.listRunNumbers() {
		if run := s.runs[runNumber]; run.Ready && isAffected(run) {
			s.failProcess(runNumber)
		}
	}
	s.updateTraffic()
}

func (s *simulator) loseRun(runNumber int) {
	s.tracef("lose run %d", runNumber)
	lost := s.runs[runNumber]
	*lost = simulatedRun{manifest: lost.manifest, digest: lost.digest}
	delete(s.operations, Operation{Kind: OpProvision, RunNumber: runNumber})
	s.updateTraffic()
}

func (s *simulator) startRun(runNumber int) {
	run := s.runs[runNumber]
	s.tracef("start run %d of %s", runNumber, run.digest)
	s.checkStart(runNumber)
	run.Phase = pod.RunStarted
	run.changeAt = s.now.Add(time.Millisecond)
}

func (s *simulator) stopRun(runNumber int) {
	s.tracef("stop run %d", runNumber)
	run := s.runs[runNumber]
	run.Phase = pod.RunStopping
	run.Ready = false
	run.changeAt = s.now
	if run.isProcessRunning {
		run.changeAt = s.now.Add(s.stopDuration)
	}
}

// failProcess records a failure, and schedules the restart with the backoff of the supervisor.
func (s *simulator) failProcess(runNumber int) {
	const maxFailureCount = 5
	s.tracef("run %d fails", runNumber)
	run := s.runs[runNumber]
	failure := RunFailure{FinishedAt: s.now, Message: "exit code 1", HostFault: s.getHostFault()}
	if run.isProcessRunning {
		failure.StartedAt = run.LastStartedAt
	}
	if run.isProcessRunning && s.now.Sub(run.LastStartedAt) >= 10*time.Second {
		run.consecutiveFailures = 0
	}
	run.Failures = append(slices.Clone(run.Failures[max(0, len(run.Failures)-maxFailureCount+1):]), failure)
	run.Ready = false
	run.isProcessRunning = false
	if run.Phase == pod.RunStarted {
		run.changeAt = s.now.Add(time.Millisecond)
	}
	if run.Phase == pod.RunStarted && run.consecutiveFailures > 0 {
		run.changeAt = s.now.Add(min(100*time.Millisecond<<min(run.consecutiveFailures-1, 10), time.Minute))
	}
	run.consecutiveFailures++
	s.oracle.recordFailure(run, failure)
}

// getNextHostChange returns the time of the next change of a run, or of the end of the host fault. It may be zero.
func (s *simulator) getNextHostChange() time.Time {
	var next time.Time
	if s.getHostFault() != "" {
		next = s.hostFaultUntil
	}
	for _, run := range s.runs {
		next = findEarliest(next, run.changeAt)
	}
	return next
}

// applyHostChanges applies the changes that are due, and reports whether there was one.
func (s *simulator) applyHostChanges() (changed bool) {
	if next := s.getNextHostChange(); next.IsZero() || next.After(s.now) {
		return false
	}
	for _, runNumber := range s.listRunNumbers() {
		if run := s.runs[runNumber]; !run.changeAt.IsZero() && !run.changeAt.After(s.now) {
			run.changeAt = time.Time{}
			s.advanceRun(runNumber)
		}
	}
	pending := s.runs[s.pendingStartRun]
	if s.isAgentGone && pending != nil && pending.Phase == pod.RunCreated && !s.buildObservation().HasAliveRun() {
		s.startRun(s.pendingStartRun)
	}
	s.updateTraffic()
	return true
}

// advanceRun applies the next state change of the run's behavior.
func (s *simulator) advanceRun(runNumber int) {
	run := s.runs[runNumber]
	runBehavior := run.manifest.behavior
	switch {
	case run.Phase == pod.RunStopping:
		s.tracef("run %d has stopped", runNumber)
		run.Phase = pod.RunStopped
		run.isProcessRunning = false
	case run.manifest.isJob && (run.isProcessRunning || runBehavior == failsToStart):
		run.Phase = pod.RunFinished
		run.Result = &RunResult{Succeeded: runBehavior == healthy, ProcessStarted: run.ProcessStarted}
	case runBehavior == failsToStart:
		s.failProcess(runNumber)
	case !run.isProcessRunning:
		run.isProcessRunning = true
		run.ProcessStarted = true
		run.LastStartedAt = s.now
		run.changeAt = s.now.Add(max(run.manifest.startDelay, 50*time.Millisecond))
	case run.Ready && runBehavior == losesReadiness:
		run.Ready = false
	case run.Ready, runBehavior == crashesBeforeReady, s.getHostFault() != "",
		run.manifest.database != noDatabase && s.now.Before(s.databaseDownUntil):
		s.failProcess(runNumber)
	case runBehavior != neverReady:
		s.makeReady(runNumber)
	}
}

func (s *simulator) makeReady(runNumber int) {
	s.tracef("run %d is ready", runNumber)
	run := s.runs[runNumber]
	run.Ready = true
	run.ReadySince = s.now
	s.oracle.wasReady[run.digest] = true
	switch run.manifest.behavior {
	case crashesAfterReady:
		run.changeAt = s.now.Add(1500 * time.Millisecond)
	case losesReadiness:
		run.changeAt = s.now.Add(5 * time.Second)
	case crashesLate:
		run.changeAt = s.now.Add(11 * time.Second)
	default:
	}
}

// updateTraffic moves the client to the routed run, unless it keeps its connection to another one.
func (s *simulator) updateTraffic() {
	serving := s.runs[s.servingRun]
	if serving != nil && serving.isProcessRunning && (s.hasProxy || s.servingRun == s.routedRun) {
		return
	}
	s.servingRun = 0
	if routed := s.runs[s.routedRun]; routed != nil && routed.Ready {
		s.servingRun = s.routedRun
		if routed.manifest.behavior == crashesOnTraffic && routed.changeAt.IsZero() {
			routed.changeAt = s.now.Add(time.Second)
		}
	}
}
