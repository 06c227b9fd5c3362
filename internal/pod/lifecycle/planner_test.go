package lifecycle

import (
	"slices"
	"testing"
	"time"

	"berth/internal/pod"
)

func TestUpdate_RunLostDuringOverlap(t *testing.T) {
	s := newSimulator(t, 0)
	s.declareManifest(manifest{id: 1, hasPodNetwork: true})
	s.runUntilConverged()
	s.declareManifest(manifest{id: 2, hasPodNetwork: true})
	for s.record.Standby == nil {
		s.runStep()
	}
	s.loseRun(s.record.Current.RunNumber)
	s.runUntilConverged()
	s.checkConvergedState()
}

func TestDeletion_KeyReturnsWhileNextIsProvisioned(t *testing.T) {
	deployed := manifest{id: 1}
	for name, startReplacement := range map[string]func(*simulator){
		"update":  func(s *simulator) { s.declareManifest(manifest{id: 2}) },
		"restart": func(s *simulator) { s.runCommand(commandStartOrRestart) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSimulator(t, 0)
			s.declareManifest(deployed)
			s.runUntilConverged()
			startReplacement(s)
			for s.record.Next == nil {
				s.runStep()
			}
			declared := *s.declared
			s.declared = nil
			s.runStep()
			s.declareManifest(declared)
			s.runUntilConverged()
			s.checkConvergedState()
			if s.record.Current.RunNumber == 1 || s.record.Restart.Phase != RestartNone {
				s.fatalf("run 1 was not replaced; the restart phase is %v", s.record.Restart.Phase)
			}
		})
	}
}

// planInput holds the arguments of ComputePlan. run and postLaunch are the observed state of run 1 and of its hooks.
type planInput struct {
	record     Record
	desired    Intent
	observed   Observation
	run        RunState
	postLaunch OperationStatus
}

// newPlanInput returns inputs for which a current instance in phase, with run number 1 if it has a run, stays in that phase.
func newPlanInput(phase Phase) *planInput {
	now, deployed := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), manifest{id: 1}
	current := &Instance{Revision: *deployed.buildRevision(0), Phase: phase}
	input := &planInput{desired: deployed.buildIntent(), observed: Observation{Now: now, BootID: "boot"}}
	input.record = Record{Name: "web", Source: pod.SourceInstance, BootID: "boot", IntentHash: current.IntentHash, Current: current}
	input.record.LastPrepared = input.record.getPrepareKey()
	if current.isActive() || phase == PhaseCompleted {
		current.RunNumber = 1
		input.record.LastRunNumber = 1
	}
	if current.isLaunched() {
		current.LaunchedAt = now
		current.PostLaunchHooksDone = true
		current.HasBeenReady = phase == PhaseStabilizing || phase == PhaseTakingOver || phase == PhaseProven
		input.run = RunState{Phase: pod.RunStarted, ProcessStarted: true, LastStartedAt: now, Ready: current.HasBeenReady}
	}
	if current.HasBeenReady {
		current.Maturity = MaturityWasReady
	}
	if phase == PhaseProven {
		current.Maturity = MaturityProven
	}
	if phase == PhaseCompleted {
		current.Result = &RunResult{Succeeded: true}
	}
	return input
}

func (input *planInput) computePlan() Plan {
	input.observed.Runs = map[int]RunState{}
	if input.record.Current.isActive() {
		input.observed.Runs[1] = input.run
	}
	input.observed.Operations = map[Operation]OperationStatus{{Kind: OpPostLaunch, RunNumber: 1}: input.postLaunch}
	return ComputePlan(input.record, input.desired, input.observed)
}

func TestComputePlan_PhaseTransitions(t *testing.T) {
	var (
		noChange        = func(*planInput) {}
		createRun       = func(in *planInput) { in.run.Phase = pod.RunCreated }
		becomeReady     = func(in *planInput) { in.run.Ready = true }
		loseRun         = func(in *planInput) { in.run = RunState{Phase: pod.RunStopped} }
		requestStop     = func(in *planInput) { in.record = in.record.RequestStop() }
		elapseOneMinute = func(in *planInput) { in.observed.Now = in.observed.Now.Add(time.Minute) }
	)
	crashRun := func(in *planInput) {
		in.run.Failures = []RunFailure{{FinishedAt: in.observed.Now, Message: "exit code 1"}}
	}
	startRun := func(in *planInput) { in.run = RunState{Phase: pod.RunStarted, ProcessStarted: true} }
	missDeadline := func(in *planInput) {
		in.record.Current.ReadyDeadlineElapsed = simulatedReadyDeadline - time.Second
		elapseOneMinute(in)
	}
	rebootHost := func(in *planInput) { in.observed.BootID = "next boot" }
	finishRun := func(in *planInput) { in.run = RunState{Phase: pod.RunFinished, Result: &RunResult{Succeeded: true}} }
	stayReady := func(in *planInput) {
		becomeReady(in)
		elapseOneMinute(in)
	}
	crashLate := func(in *planInput) {
		elapseOneMinute(in)
		crashRun(in)
		in.run.Failures[0].StartedAt = in.run.LastStartedAt
	}
	crashWithFallback := func(in *planInput) {
		crashRun(in)
		in.record.Fallbacks = []Revision{*manifest{id: 2}.buildRevision(0)}
	}
	failHook := func(in *planInput) {
		in.record.Current.PostLaunchHooksDone = false
		in.postLaunch.Error = "hook failed"
	}
	loseJob := func(in *planInput) {
		loseRun(in)
		in.record.Current.Spec.Job = true
	}
	type events = []pod.EventKind
	for _, test := range []struct {
		name           string
		from           Phase
		modify         func(*planInput)
		expectedPhase  Phase
		expectedEvents events
		expectedReason pod.Reason
	}{
		{"run number is allocated", PhasePending, noChange, PhaseProvisioning, nil, pod.ReasonProvisioning},
		{"resumed", PhaseSuspended, noChange, PhaseProvisioning, nil, pod.ReasonProvisioning},
		{"stop requested", PhaseSuspended, requestStop, PhaseSuspended, nil, pod.ReasonStopRequested},
		{"run is incomplete", PhaseProvisioning, noChange, PhaseProvisioning, nil, pod.ReasonProvisioning},
		{"run is created", PhaseProvisioning, createRun, PhaseStarting, events{pod.EventLaunched}, pod.ReasonWaitingForPreviousRun},
		{"started by the supervisor", PhaseProvisioning, startRun, PhaseStarting, events{pod.EventLaunched}, pod.ReasonNotReady},
		{"finished unobserved", PhaseProvisioning, finishRun, PhaseStarting, events{pod.EventLaunched}, pod.ReasonNotReady},
		{"stop requested", PhaseProvisioning, requestStop, PhaseSuspended, events{pod.EventStopped}, pod.ReasonStopRequested},
		{"not ready", PhaseStarting, noChange, PhaseStarting, nil, pod.ReasonNotReady},
		{"ready", PhaseStarting, becomeReady, PhaseStabilizing, events{pod.EventReady}, pod.ReasonStabilizing},
		{"crash", PhaseStarting, crashRun, PhaseFailed, events{pod.EventFailed}, pod.ReasonContainerFailed},
		{"late crash without readiness", PhaseStarting, crashLate, PhaseFailed, events{pod.EventFailed}, pod.ReasonContainerFailed},
		{"hook failure", PhaseStarting, failHook, PhaseFailed, events{pod.EventFailed}, pod.ReasonHookFailed},
		{"gap between plans", PhaseStarting, elapseOneMinute, PhaseStarting, nil, pod.ReasonNotReady},
		{"ready deadline", PhaseStarting, missDeadline, PhaseFailed, events{pod.EventFailed}, pod.ReasonReadyDeadlineExceeded},
		{"rollback", PhaseStarting, crashWithFallback, PhaseProvisioning, events{pod.EventRolledBack}, pod.ReasonRollingBack},
		{"exit code 0", PhaseStarting, finishRun, PhaseCompleted, events{pod.EventSucceeded}, ""},
		{"job is lost", PhaseStarting, loseJob, PhaseCompleted, events{pod.EventFailed}, pod.ReasonRunFailed},
		{"minimum duration", PhaseStabilizing, elapseOneMinute, PhaseProven, events{pod.EventProven}, ""},
		{"late crash", PhaseStabilizing, crashLate, PhaseFailed, events{pod.EventFailed}, pod.ReasonContainerFailed},
		{"minimum duration", PhaseTakingOver, elapseOneMinute, PhaseProven, events{pod.EventProven}, ""},
		{"crash", PhaseTakingOver, crashRun, PhaseFailed, events{pod.EventFailed}, pod.ReasonContainerFailed},
		{"crash", PhaseStabilizing, crashRun, PhaseFailed, events{pod.EventFailed}, pod.ReasonContainerFailed},
		{"crash", PhaseProven, crashWithFallback, PhaseProven, nil, ""},
		{"run is lost", PhaseProven, loseRun, PhaseProvisioning, events{pod.EventRepaired}, pod.ReasonProvisioning},
		{"stop requested", PhaseProven, requestStop, PhaseSuspended, events{pod.EventStopped}, pod.ReasonStopRequested},
		{"reboot", PhaseProven, rebootHost, PhaseSuspended, nil, pod.ReasonPreparing},
		{"ready", PhaseFailed, becomeReady, PhaseFailed, events{pod.EventReady}, pod.ReasonUnknown},
		{"minimum duration", PhaseFailed, stayReady, PhaseProven, events{pod.EventReady, pod.EventProven}, ""},
		{"stop requested", PhaseCompleted, requestStop, PhaseCompleted, nil, ""},
		{"reboot", PhaseCompleted, rebootHost, PhaseSuspended, nil, pod.ReasonPreparing},
	} {
		t.Run(test.from.String()+"/"+test.name, func(t *testing.T) {
			input := newPlanInput(test.from)
			test.modify(input)
			plan := input.computePlan()
			if actual := plan.Record.Current.Phase; plan.Err != nil || actual != test.expectedPhase {
				t.Errorf("expected phase %v, got %v, error %v", test.expectedPhase, actual, plan.Err)
			}
			var actualEvents events
			for _, event := range plan.Events {
				actualEvents = append(actualEvents, event.Kind)
			}
			if !slices.Equal(actualEvents, test.expectedEvents) {
				t.Errorf("expected events %v, got %v", test.expectedEvents, actualEvents)
			}
			if actual := BuildStatus(&plan.Record, input.observed).Reason; actual != test.expectedReason {
				t.Errorf("expected reason %q, got %q", test.expectedReason, actual)
			}
		})
	}
}

func TestComputePlan_InvalidTransitionHasNoEffects(t *testing.T) {
	input := newPlanInput(PhaseProven)
	input.record.Next = &Instance{Revision: input.record.Current.Revision, Phase: PhaseCompleted, RunNumber: 2}
	input.record = input.record.RequestRestart()
	input.record.LastPrepared = input.record.getPrepareKey()
	plan := input.computePlan()
	const expected = `invalid state transition "Completed" to "Pending"`
	if plan.Err == nil || plan.Err.Error() != expected {
		t.Fatalf("expected error %q, got %v", expected, plan.Err)
	}
	if encodeRecord(t, plan.Record) != encodeRecord(t, input.record) || len(plan.Operations)+len(plan.StopRuns)+len(plan.Events) > 0 {
		t.Errorf("expected the unchanged record and no effects, got %+v", plan)
	}
}
