package lifecycle

import (
	"slices"

	"berth/internal/pod"
)

// oracle is the state that the invariant checks track independently of the record. The maps are keyed by digest, which
// identifies a simulated revision.
type oracle struct {
	// startedJobs has the revisions that have started in this boot.
	startedJobs map[string]bool
	wasReady    map[string]bool
	// hasCrashed has the revisions with a failure that the host did not cause, and metOutage those of them that are healthy.
	hasCrashed, metOutage map[string]bool
	// hasFailed has the revisions that were reported as failed or rolled back, until they are deployed or proven again.
	hasFailed map[string]bool
	// dataMigrated has each revision that has run. The value is true if another has since run with unshared data.
	dataMigrated     map[string]bool
	restartRequested bool
}

func newOracle() oracle {
	return oracle{
		startedJobs: map[string]bool{}, wasReady: map[string]bool{}, hasCrashed: map[string]bool{}, metOutage: map[string]bool{},
		hasFailed: map[string]bool{}, dataMigrated: map[string]bool{},
	}
}

func (o *oracle) recordFailure(run *simulatedRun, failure RunFailure) {
	if failure.HostFault == "" {
		o.hasCrashed[run.digest] = true
		o.metOutage[run.digest] = run.manifest.behavior == healthy
	}
}

// checkPlan checks the invariants of a plan before it is applied.
func (s *simulator) checkPlan(plan *Plan, desired Intent, observed Observation) {
	planned := &plan.Record
	if plan.Err != nil {
		s.fatalf("%v", plan.Err)
	}
	s.checkRemoval(plan, desired)
	if current := s.record.Current; current.isActive() && !planned.FindInstance(current.RunNumber).isActive() {
		if run := s.runs[current.RunNumber]; run != nil && run.Phase == pod.RunStarted && !planned.mustStop() {
			s.checkReplacement(run, planned)
		}
	}
	isStandby := planned.Standby != nil || planned.RoutedRun < s.record.RoutedRun && planned.Current != nil && planned.Current.HasBeenReady
	if run := s.runs[planned.RoutedRun]; planned.RoutedRun != s.record.RoutedRun && run != nil && !run.Ready && !isStandby {
		s.fatalf("run %d receives connections before it is ready", planned.RoutedRun)
	}
	for i := range plan.Events {
		s.checkEvent(plan, &plan.Events[i])
	}
	if previous, next := s.record.Current, planned.Current; previous != nil && next != nil && previous.Digests["app"] != next.Digests["app"] {
		s.checkRevisionChange(plan, previous, next)
	}
	s.checkStatus(planned, observed)
	s.checkHistory(planned)
}

func (s *simulator) checkRemoval(plan *Plan, desired Intent) {
	planned := &plan.Record
	if planned.IsTerminating() && !s.record.IsTerminating() {
		gracePeriodElapsed := s.record.Current == nil || planned.StopRequested || s.now.Sub(s.absentSince) >= pod.DefaultDeletionGracePeriod
		if desired.Presence != PresenceAbsent || !gracePeriodElapsed {
			s.fatalf("pod is terminating although its key was not absent from a valid snapshot for the whole grace period")
		}
	}
	if planned.mustStop() {
		clear(s.oracle.startedJobs) // the user stopped the job and may run it again
	}
	if plan.DeleteRecord {
		clear(s.oracle.hasFailed)
	}
	if plan.DeleteRecord && len(s.runs) > 0 {
		s.fatalf("record is deleted while %d runs exist", len(s.runs))
	}
	for _, operation := range plan.Operations {
		if operation.Kind == OpRelease && s.runs[operation.RunNumber].Phase.IsAlive() {
			s.fatalf("run %d is released without a graceful stop", operation.RunNumber)
		}
	}
}

// checkReplacement checks that planned has a valid cause for dropping the started run of the current instance.
func (s *simulator) checkReplacement(replaced *simulatedRun, planned *Record) {
	successor, standby := s.runs[planned.Current.RunNumber], s.record.Standby
	hasStandbyFailed := standby != nil && s.oracle.hasCrashed[standby.Digests["app"]] && !replaced.Ready
	switch {
	case replaced.manifest.schedule.concurrency == pod.ConcurrencyReplace:
	case planned.IsScheduled() && (!replaced.manifest.isJob || s.oracle.restartRequested): // The successor has no run yet.
	case replaced.manifest.isJob && !s.oracle.restartRequested:
		s.fatalf("a running job is interrupted")
	case replaced.manifest.behavior != healthy, s.oracle.hasCrashed[replaced.digest], hasStandbyFailed, planned.Current.Result != nil:
	case successor == nil || successor.Phase != pod.RunCreated:
		s.fatalf("a healthy run is stopped before its successor is created")
	case successor.digest == replaced.digest && !s.oracle.restartRequested:
		s.fatalf("a healthy run is replaced by a run of the same revision")
	}
}

// checkEvent checks that a service is proven only if it is good for the minimum duration, and reported as failed only if it has.
func (s *simulator) checkEvent(plan *Plan, event *pod.Event) {
	subject, digest := s.manifests[event.RevisionHash], event.Digests["app"]
	switch {
	case event.Kind == pod.EventRejected || subject.isJob:
	case digest == "":
		s.fatalf("event %s has no digest", event.Kind)
	case event.Kind == pod.EventProven:
		isStable := func(runNumber int) bool {
			run := s.runs[runNumber]
			return run.digest == digest && run.Ready && s.now.Sub(run.ReadySince) >= pod.DefaultMinReady
		}
		if subject.behavior != healthy && subject.behavior != crashesLate || !slices.ContainsFunc(s.listRunNumbers(), isStable) {
			s.fatalf("%s is proven without having served for the minimum duration", digest)
		}
		s.oracle.hasFailed[digest] = false
	case event.Kind == pod.EventFailed || event.Kind == pod.EventRolledBack:
		isRequested := s.record.RollbackRequest.Phase != RequestNone && s.record.Current.Digests["app"] != digest || s.record.Pin != nil
		if subject.behavior == healthy && !s.oracle.metOutage[digest] && !isRequested {
			s.fatalf("%s is healthy, and is reported as %s", digest, event.Kind)
		}
		// A proven revision that is declared again, and fails with no other target, keeps its earlier proof.
		hasEarlierProof := event.Kind == pod.EventFailed && slices.ContainsFunc(plan.Record.Fallbacks, func(fallback Revision) bool {
			return fallback.IsProven() && fallback.Digests["app"] == digest
		})
		if !isRequested && !s.oracle.restartRequested && !hasEarlierProof {
			s.oracle.hasFailed[digest] = true
		}
	}
}

// checkRevisionChange checks that a rollback target has not failed and cannot damage data, and that a revision is not
// deployed while it is recorded as rolled back.
func (s *simulator) checkRevisionChange(plan *Plan, previous, next *Instance) {
	digest := next.Digests["app"]
	wasStandby := s.record.Standby != nil && s.record.Standby.RunNumber == next.RunNumber
	if !next.IsRecovery() && !wasStandby {
		s.oracle.hasFailed[digest] = false
		rollback := plan.Record.Rollback
		if plan.Record.isRolledBack() && rollback.Digests["app"] == digest && plan.Record.Pin == nil {
			s.fatalf("%s is deployed while it is rolled back", digest)
		}
		return
	}
	if s.oracle.hasFailed[digest] {
		s.fatalf("%s has failed, and is a rollback target", digest)
	}
	failed := s.manifests[previous.IntentHash]
	if s.declared != nil && s.declared.id == failed.id && (s.declared.rollbackTrue || s.declared.sharesVolume) {
		failed = *s.declared
	}
	reopensData := s.manifests[next.IntentHash].hasPersistentData && next.HistoryNumber < previous.HistoryNumber
	if s.oracle.dataMigrated[digest] && reopensData && !failed.rollbackTrue && !failed.sharesVolume {
		s.fatalf("%s is restored after a later revision ran with its persistent data", digest)
	}
}

func (s *simulator) checkStatus(planned *Record, observed Observation) {
	update := planned.computeUpdateState(observed)
	if update.message != "" && update.reason == "" {
		s.fatalf("status message %q has no reason", update.message)
	}
	if current := planned.Current; update.state == pod.UpdateCurrent && !current.Spec.Job && !s.oracle.wasReady[current.Digests["app"]] {
		s.fatalf("the service is Current on %s, which has never been ready", current.Digests["app"])
	}
}

func (s *simulator) checkHistory(planned *Record) {
	history := planned.History
	if len(history) > pod.MaxHistoryEntries {
		s.fatalf("the history has %d entries", len(history))
	}
	for i := 1; i < len(history); i++ {
		if history[i].Number <= history[i-1].Number {
			s.fatalf("history entry %d follows entry %d", history[i].Number, history[i-1].Number)
		}
	}
	current := planned.Current
	if current == nil {
		return
	}
	entry := planned.findHistoryEntry(current.HistoryNumber)
	if entry == nil || entry.Images[0].Digest != current.Digests["app"] {
		s.fatalf("the deployed revision has the history entry %+v", entry)
	}
	if current.IsProven() && !current.Spec.Job && entry.Result != pod.ResultProven {
		s.fatalf("the deployed revision is proven, and its history entry has the result %s", entry.Result)
	}
}

// checkStart checks the invariants of a run that is about to start.
func (s *simulator) checkStart(runNumber int) {
	run := s.runs[runNumber]
	started := run.manifest
	if started.schedule.cron != "" {
		s.checkScheduledStart(runNumber)
		return
	}
	for otherNumber, other := range s.runs {
		isExclusive := !started.hasPodNetwork || started.isJob || !other.manifest.hasPodNetwork || other.manifest.isJob ||
			started.hasPersistentData && other.manifest.hasPersistentData && !started.sharesVolume
		if otherNumber != runNumber && other.Phase.IsAlive() && isExclusive {
			s.fatalf("run %d starts while run %d is alive", runNumber, otherNumber)
		}
	}
	if s.record.mustStop() {
		s.fatalf("a stopped or terminating pod starts")
	}
	if started.isJob && s.oracle.startedJobs[run.digest] {
		s.fatalf("a job runs twice in one boot")
	}
	s.oracle.startedJobs[run.digest] = true
	if started.hasUnsharedData() && started.behavior != failsToStart {
		for digest := range s.oracle.dataMigrated {
			s.oracle.dataMigrated[digest] = true
		}
	}
	s.oracle.dataMigrated[run.digest] = false
}
