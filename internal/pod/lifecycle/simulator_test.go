package lifecycle

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"berth/internal/pod"
)

// planFunc has the signature of ComputePlan.
type planFunc func(Record, Intent, Observation) Plan

// simulator models a host, a source, a user and the reconciler of one pod. A seeded generator drives all of them.
type simulator struct {
	simulatedHost
	t     *testing.T
	rng   *rand.Rand
	trace []traceLine

	manifests map[pod.Hash]manifest
	// tagVersions counts, by manifest ID, how many times the image tag has been moved.
	tagVersions map[int]int
	declared    *manifest
	// intent is that of the last declared manifest.
	intent Intent
	// hasSnapshot is false between the agent's start and the first snapshot of the source.
	hasSnapshot bool
	// absentSince is when the agent first observed that the manifest key is absent.
	absentSince time.Time

	// now is on the steady clock.
	now, probingSince time.Time
	wallClockOffset   time.Duration
	bootID            string
	record            Record
	operations        map[Operation]OperationStatus
	requeueAt         time.Time
	events            []pod.Event
	oracle            oracle
	// startedTimes has the scheduled time of each started run of a schedule.
	startedTimes []time.Time
	// peers is nil unless the pod belongs to a simulatedApplication.
	peers Peers
}

// traceLine is formatted only if the test fails.
type traceLine struct {
	time   time.Time
	format string
	args   []any
}

func newSimulator(t *testing.T, seed uint64) *simulator {
	start := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	return &simulator{
		t: t, rng: rand.New(rand.NewPCG(seed, 0)), manifests: map[pod.Hash]manifest{}, tagVersions: map[int]int{}, hasSnapshot: true,
		now: start, probingSince: start, bootID: "boot", record: Record{Name: "web"}, runs: map[int]*simulatedRun{},
		operations: map[Operation]OperationStatus{}, oracle: newOracle(),
	}
}

func (s *simulator) tracef(format string, args ...any) {
	s.trace = append(s.trace, traceLine{s.now, format, args})
}

func (s *simulator) fatalf(format string, args ...any) {
	s.t.Helper()
	status, _ := json.Marshal(s.buildStatus())
	for _, line := range s.trace[max(0, len(s.trace)-60):] {
		s.t.Log(line.time.Format("15:04:05.000"), fmt.Sprintf(line.format, line.args...))
	}
	s.t.Fatalf("%s\nstatus: %s", fmt.Sprintf(format, args...), status)
}

func (s *simulator) withProbability(percent int) bool { return s.rng.IntN(100) < percent }

func pickRandom[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func (s *simulator) declareManifest(declared manifest) {
	s.tracef("declare %v", declared)
	s.intent = declared.buildIntent()
	s.manifests[s.intent.Hash] = declared
	s.declared = &declared
}

func (s *simulator) buildIntent() Intent {
	switch {
	case !s.hasSnapshot:
		return Intent{Presence: PresenceUnknown}
	case s.declared == nil:
		return Intent{Presence: PresenceAbsent}
	}
	return s.intent
}

func (s *simulator) buildObservation() Observation {
	observed := Observation{
		Now: s.now, WallClockOffset: s.wallClockOffset, BootID: s.bootID, ProbingSince: s.probingSince, HostFault: s.getHostFault(),
		SourceTimeoutElapsed: s.now.Sub(s.probingSince) >= 10*time.Second,
		FreeMemoryBytes:      1, Runs: make(map[int]RunState, len(s.runs)), Operations: s.operations,
		Peers: s.peers, DesiredSpec: s.buildIntent().Spec,
	}
	for runNumber, run := range s.runs {
		state := run.RunState
		state.ReadySince = findLatest(run.ReadySince, s.probingSince)
		state.HasConnections = s.hasProxy && s.servingRun == runNumber
		observed.Runs[runNumber] = state
	}
	return observed
}

func (s *simulator) buildStatus() pod.Status { return BuildStatus(&s.record, s.buildObservation()) }

func (s *simulator) hasStoredRecord() bool { return s.record.BootID != "" }

// reconcilePod computes and applies one plan, and reports whether another is due at once. If killAgent is set, the record
// is stored, a random subset of the effects is applied, and the agent restarts.
func (s *simulator) reconcilePod(killAgent bool) (isRequeued bool) {
	desired, observed := s.buildIntent(), s.buildObservation()
	if desired.Presence == PresencePresent {
		s.absentSince = time.Time{}
	} else if desired.Presence == PresenceAbsent && s.absentSince.IsZero() {
		s.absentSince = s.now
	}
	s.requeueAt = time.Time{}
	if !s.hasStoredRecord() && desired.Presence != PresencePresent && len(s.runs) == 0 {
		return false
	}
	plan := ComputePlan(s.record, desired, observed)
	for _, event := range plan.Events {
		s.tracef("event %s %v %s", event.Kind, event.Digests, event.Message)
	}
	s.checkPlan(&plan, desired, observed)
	s.record = plan.Record
	s.requeueAt = plan.RequeueAt
	s.events = append(s.events, plan.Events...)
	if plan.DeleteRecord {
		s.tracef("delete the record")
		s.record = Record{Name: s.record.Name}
		clear(s.operations)
		return true
	}
	s.applyEffects(&plan, killAgent)
	if killAgent {
		s.restartAgent()
	}
	return len(plan.StopRuns) > 0 || plan.StartRun != 0 || !plan.RequeueAt.IsZero() && !plan.RequeueAt.After(s.now)
}

func (s *simulator) applyEffects(plan *Plan, isPartial bool) {
	maps.DeleteFunc(s.operations, func(operation Operation, _ OperationStatus) bool { return !slices.Contains(plan.Operations, operation) })
	for _, operation := range plan.Operations {
		if _, exists := s.operations[operation]; !exists {
			s.operations[operation] = OperationStatus{}
		}
	}
	s.routedRun = plan.Record.RoutedRun
	s.pendingStartRun = plan.PendingStartRun
	for _, runNumber := range plan.StopRuns {
		if !isPartial || s.withProbability(50) {
			s.stopRun(runNumber)
		}
	}
	if plan.StartRun != 0 && (!isPartial || s.withProbability(50)) {
		s.startRun(plan.StartRun)
	}
	s.updateTraffic()
}

func (s *simulator) restartAgent() {
	s.tracef("restart the agent")
	s.record = decodeRecord(s.t, encodeRecord(s.t, s.record))
	s.probingSince = s.now
	s.hasSnapshot = false
	clear(s.operations)
}

// rebootHost also anchors the steady clock to the wall clock again.
func (s *simulator) rebootHost() {
	s.tracef("reboot")
	s.bootID += "+"
	s.now = s.now.Add(s.wallClockOffset)
	s.wallClockOffset = 0
	if s.absentSince.After(s.now) {
		s.absentSince = s.now
	}
	s.simulatedHost = simulatedHost{runs: map[int]*simulatedRun{}, hasProxy: s.hasProxy, stopDuration: s.stopDuration}
	clear(s.oracle.startedJobs)
	s.restartAgent()
}

func (s *simulator) listOperations() []Operation {
	return slices.SortedFunc(maps.Keys(s.operations), func(a, b Operation) int {
		return (int(a.Kind)-int(b.Kind))*1000 + a.RunNumber - b.RunNumber
	})
}

// runOperation makes one attempt at operation, and reports whether its status changed.
func (s *simulator) runOperation(operation Operation, failTransiently bool) bool {
	previous := s.operations[operation]
	if previous.Done || previous.Rejected {
		return false
	}
	status := OperationStatus{Done: true}
	switch {
	case failTransiently && operation.Kind != OpPostLaunch:
		status = OperationStatus{Error: "transient failure"}
	case operation.Kind == OpPrepare:
		prepared := s.manifests[operation.PrepareKey.IntentHash]
		status.Revision = prepared.buildRevision(s.tagVersions[prepared.id])
		if prepared.behavior == failsToPull {
			status = OperationStatus{Error: "not found", Reason: pod.ReasonImagePullFailed}
		}
	case operation.Kind == OpProvision:
		status = s.provisionRun(operation.RunNumber)
	case operation.Kind == OpRelease:
		delete(s.runs, operation.RunNumber)
	}
	s.operations[operation] = status
	if status != previous {
		s.tracef("operation %v of run %d: done %v %s", operation.Kind, operation.RunNumber, status.Done, status.Error)
	}
	return status != previous
}

func (s *simulator) provisionRun(runNumber int) OperationStatus {
	instance := s.record.FindInstance(runNumber)
	run := &simulatedRun{manifest: s.manifests[instance.IntentHash], digest: instance.Digests["app"], Phase: pod.RunCreated}
	s.runs[runNumber] = run
	if run.manifest.behavior == rejectedAtProvisioning {
		run.Phase = pod.RunProvisioning
		return OperationStatus{Error: "rejected", Rejected: true}
	}
	if run.manifest.behavior == failsToStart || s.getHostFault() != "" && s.withProbability(50) {
		s.failProcess(runNumber)
	}
	return OperationStatus{Done: true}
}

// runStep reconciles the pod, makes one attempt at every operation, and applies the host's due changes. It reports whether
// another step is needed.
func (s *simulator) runStep() bool {
	changed := s.reconcilePod(false)
	for _, operation := range s.listOperations() {
		changed = s.runOperation(operation, false) || changed
	}
	return s.applyHostChanges() || changed
}

// runFor advances the clock by duration. The agent reconciles at each change and requeue, and completes all operations.
func (s *simulator) runFor(duration time.Duration) {
	s.runUntil(s.now.Add(duration), func() bool { return false })
}

// runUntil is runFor with an absolute end. It returns early, with true, when isDone returns true after a step.
func (s *simulator) runUntil(end time.Time, isDone func() bool) bool {
	const maxStepsPerInstant = 50
	for stepCount := 0; ; {
		changed := s.runStep()
		stepCount++
		switch {
		case isDone():
			return true
		case stepCount > maxStepsPerInstant:
			s.fatalf("the pod is reconciled more than %d times at one instant", maxStepsPerInstant)
		case changed:
		case s.now.Before(end):
			s.now = findEarliest(end, s.requeueAt, s.getNextHostChange())
			s.applyHostChanges()
			stepCount = 0
		default:
			return false
		}
	}
}

// advanceClock advances the clock by duration. The agent reconciles if isAgentRunning is set, and no operation progresses.
func (s *simulator) advanceClock(duration time.Duration, isAgentRunning bool) {
	for end := s.now.Add(duration); s.now.Before(end); {
		next := findEarliest(end, s.getNextHostChange())
		if isAgentRunning && s.requeueAt.After(s.now) {
			next = findEarliest(next, s.requeueAt)
		}
		s.now = next
		s.applyHostChanges()
		if isAgentRunning {
			s.reconcilePod(false)
		}
	}
}

// pauseAgent advances the clock while the agent's process is stopped.
func (s *simulator) pauseAgent(duration time.Duration) {
	s.tracef("pause the agent for %v", duration)
	s.advanceClock(duration, false)
	s.probingSince = s.now
}

// killAgent advances the clock while no agent exists, so the supervisor carries out a pending start.
func (s *simulator) killAgent(duration time.Duration) {
	s.tracef("kill the agent for %v", duration)
	s.isAgentGone = true
	s.advanceClock(duration, false)
	s.isAgentGone = false
	s.restartAgent()
}

// runUntilConverged runs until the host has no fault, the database is up, and no run has been launched for longer than any
// deadline or backoff. It fails if runs keep replacing each other.
func (s *simulator) runUntilConverged() {
	const quietPeriod, maxPeriodCount = 2*simulatedReadyDeadline + 30*time.Second, 12
	s.tracef("converge")
	s.hasSnapshot = true
	s.runUntil(findLatest(s.now, s.hostFaultUntil, s.databaseDownUntil), func() bool { return false })
	for range maxPeriodCount {
		lastRunNumber, lastCurrentRun := s.record.LastRunNumber, s.buildStatus().RunNumber
		s.runFor(quietPeriod)
		if s.record.LastRunNumber == lastRunNumber && s.buildStatus().RunNumber == lastCurrentRun {
			return
		}
	}
	s.fatalf("runs are still being replaced after %v", maxPeriodCount*quietPeriod)
}

// findEarliest returns the earliest of first and of the non-zero others.
func findEarliest(first time.Time, others ...time.Time) time.Time {
	for _, other := range others {
		if !other.IsZero() && (first.IsZero() || other.Before(first)) {
			first = other
		}
	}
	return first
}
