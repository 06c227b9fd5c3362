package lifecycle

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/internal/pod"
)

func (s *simulator) assertHistory(expected ...pod.HistoryResult) {
	s.t.Helper()
	var actual []pod.HistoryResult
	for _, entry := range s.record.ListHistory() {
		actual = append(actual, entry.Result)
	}
	if !slices.Equal(actual, expected) {
		s.fatalf("expected the history %v, got %v", expected, actual)
	}
}

func (s *simulator) mustRequestRollback(number int) {
	s.t.Helper()
	if err := s.requestRollback(number); err != nil {
		s.fatalf("%v", err)
	}
}

func TestHistory_KeepsDeployedRevisionWithinLimit(t *testing.T) {
	s := newDeployedSimulator(t, manifest{id: 1})
	s.wallClockOffset = time.Hour
	var lastDeclaredAt time.Time
	for id := 2; id <= 13; id++ {
		lastDeclaredAt = s.now.Add(time.Hour)
		s.declareManifest(manifest{id: id, behavior: crashesAfterReady})
		s.runUntilConverged()
	}
	history := s.record.ListHistory()
	first, last := history[0], history[len(history)-1]
	if len(history) != pod.MaxHistoryEntries || first.Number != 1 || !first.Current || history[1].Number != 5 {
		t.Errorf("got %+v", history)
	}
	if last.Current || last.Reason != pod.ReasonContainerFailed || last.Cause != "exit code 1" || !last.Time.Equal(lastDeclaredAt) {
		t.Errorf("got the last entry %+v, expected the time %v", last, lastDeclaredAt)
	}
}

func TestHistory_RecordWithoutHistory(t *testing.T) {
	record := newPlanInput(PhaseStarting).record
	record.Fallbacks = []Revision{*manifest{id: 2}.buildRevision(0)}
	record.Fallbacks[0].Maturity = MaturityProven
	history := record.ListHistory()
	if len(history) != 2 || history[0].Result != pod.ResultProven || history[1].Result != pod.ResultProgressing || !history[1].Current {
		t.Errorf("got %+v", history)
	}
	if entry, err := record.SelectRollbackEntry(0); err != nil || entry.Number != 1 || record.History != nil {
		t.Errorf("got entry %+v, error %v and stored history %v", entry, err, record.History)
	}
}

func TestRefresh_ThreeDigestsUnderOneTag(t *testing.T) {
	deployed := manifest{id: 1, database: databaseAtStart}
	s := newDeployedSimulator(t, deployed)
	refreshTo := func(tagVersion int) {
		s.tagVersions[1] = tagVersion
		s.runCommand(commandRefresh)
	}
	refreshTo(0)
	s.runUntilConverged()
	s.assertEventCount(pod.EventLaunched, 0)

	refreshTo(1)
	s.runUntilEvent(pod.EventReady)
	s.failProcess(s.record.Current.RunNumber)
	s.assertConverges(pod.UpdateRolledBack, deployed)
	rolledBack := s.events[slices.IndexFunc(s.events, func(event pod.Event) bool { return event.Kind == pod.EventRolledBack })]
	if rolledBack.Digests["app"] != "1@1" || !strings.Contains(s.buildStatus().Message, "1@1") {
		s.fatalf("the event %+v or the status does not name the failed digest", rolledBack)
	}

	refreshTo(2)
	s.assertConverges(pod.UpdateCurrent, deployed)
	s.assertHistory(pod.ResultProven, pod.ResultRolledBack, pod.ResultProven)
	if _, known := s.record.GetAutoUpdateTarget(); len(known) != 2 || known[0]["app"] != "1@2" || known[1]["app"] != "1@1" {
		s.fatalf("got the known digests %v", known)
	}

	s.events = nil
	refreshTo(1)
	s.assertConverges(pod.UpdateCurrent, deployed)
	s.assertEventCount(pod.EventLaunched, 0)
}

func TestRefresh_FailureIsAWarning(t *testing.T) {
	for _, isPermanent := range []bool{false, true} {
		s := newDeployedSimulator(t, manifest{id: 1})
		s.runCommand(commandRefresh)
		s.reconcilePod(false)
		s.assertState(pod.UpdateCurrent, "")
		s.operations[s.listOperations()[0]] = OperationStatus{Error: "not found", Rejected: isPermanent}
		s.reconcilePod(false)
		s.assertState(pod.UpdateCurrent, "")
		if target, _ := s.record.GetAutoUpdateTarget(); len(s.buildStatus().Warnings) != 1 || len(s.operations) > 0 || target == nil {
			s.fatalf("expected a warning, no operation, and a target for the next refresh")
		}
	}
}

func TestRetry_DeploysAgain(t *testing.T) {
	for name, test := range map[string]struct {
		update   manifest
		expected pod.UpdateState
	}{
		"rolled back": {manifest{id: 2, behavior: crashesAfterReady}, pod.UpdateRolledBack},
		"failed":      {manifest{id: 2, behavior: neverReady, rollbackFalse: true}, pod.UpdateFailed},
		"failed job":  {manifest{id: 2, behavior: crashesBeforeReady, isJob: true}, pod.UpdateFailed},
		"rejected":    {manifest{id: 2, behavior: rejectedAtProvisioning}, pod.UpdateRejected},
	} {
		t.Run(name, func(t *testing.T) {
			s := newDeployedSimulator(t, manifest{id: 1}, test.update)
			lastRunNumber := s.record.LastRunNumber
			clear(s.oracle.startedJobs)
			s.intent.RetryToken = "token"
			s.reconcilePod(false)
			s.assertState(pod.UpdateProgressing, pod.ReasonPreparing)
			s.runUntilConverged()
			status := s.buildStatus()
			hasNewRun := s.record.LastRunNumber > lastRunNumber
			if status.Update != test.expected || status.RetryToken != "token" || !hasNewRun || len(s.record.History) != 2 {
				s.fatalf("expected another run, the state %s and 2 history entries", test.expected)
			}
		})
	}
}

func TestRetry_NothingToRetry(t *testing.T) {
	for _, declared := range []manifest{{id: 2}, {id: 2, behavior: unparsable}} {
		record := newDeployedSimulator(t, manifest{id: 1}, declared).record
		if record.IsRetryable() || encodeRecord(t, record.RequestRetry()) != encodeRecord(t, record) {
			t.Errorf("%v is retryable", declared)
		}
	}
}

func TestRequestRollback_HoldsUntilRetryOrNewManifest(t *testing.T) {
	for name, release := range map[string]func(*simulator){
		"retry":        func(s *simulator) { s.runCommand(commandRetry) },
		"new manifest": func(s *simulator) { s.declareManifest(manifest{id: 4}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newDeployedSimulator(t, manifest{id: 1}, manifest{id: 2}, manifest{id: 3})
			for _, expected := range []manifest{{id: 2}, {id: 1}} {
				s.mustRequestRollback(0)
				s.assertEventAfter(pod.EventProven, pod.DefaultMinReady)
				if inProgress, failure := s.record.GetRollbackRequest(); inProgress || failure != "" {
					s.fatalf("got in progress %v and failure %q", inProgress, failure)
				}
				s.rebootHost()
				s.assertConverges(pod.UpdateRolledBack, expected)
				s.assertState(pod.UpdateRolledBack, pod.ReasonRollbackRequested)
			}
			s.assertHistory(pod.ResultProven, pod.ResultRolledBack, pod.ResultRolledBack)
			release(s)
			s.assertConverges(pod.UpdateCurrent, *s.declared)
		})
	}
}

func TestRequestRollback_FailedTargetIsReplaced(t *testing.T) {
	for _, targetBehavior := range []behavior{crashesAfterReady, failsToStart} {
		deployed := manifest{id: 2, hasPersistentData: true}
		s := newDeployedSimulator(t, manifest{id: 1, behavior: targetBehavior, hasPersistentData: true, rollbackFalse: true}, deployed)
		s.intent.RollbackToken = "token"
		if !s.record.NeedsRollbackToken(s.intent) {
			s.fatalf("the token is not needed")
		}
		s.record = s.record.AcceptRollbackToken("earlier", errors.New("refused"))
		s.mustRequestRollback(1)
		s.record = s.record.AcceptRollbackToken("token", nil)
		if s.buildStatus().RollbackToken != "" {
			s.fatalf("the token is reported before its rollback has ended")
		}
		s.assertConverges(pod.UpdateCurrent, deployed)
		if status := s.buildStatus(); status.RollbackToken != "token" || status.RollbackError != "exit code 1" {
			s.fatalf("expected the token with the failure")
		}
	}
}

func TestRequestRollback_RejectedTargetStaysProven(t *testing.T) {
	s := newDeployedSimulator(t, manifest{id: 1}, manifest{id: 2})
	s.mustRequestRollback(0)
	s.reconcilePod(false)
	s.operations[s.listOperations()[0]] = OperationStatus{Error: "signature is not trusted", Rejected: true}
	s.assertConverges(pod.UpdateCurrent, manifest{id: 2})
	s.assertHistory(pod.ResultProven, pod.ResultProven)
	if _, failure := s.record.GetRollbackRequest(); failure != "signature is not trusted" {
		s.fatalf("got the failure %q", failure)
	}
}

func TestRollbackToken_IgnoredBeforeFirstRevision(t *testing.T) {
	s := newSimulator(t, 0)
	s.declareManifest(manifest{id: 1})
	s.intent.RollbackToken = "token"
	s.assertConverges(pod.UpdateCurrent, manifest{id: 1})
	if s.record.NeedsRollbackToken(s.intent) {
		s.fatalf("the token was not recorded")
	}
}

func TestSelectRollbackEntry_Errors(t *testing.T) {
	record := newDeployedSimulator(t, manifest{id: 1, isJob: true}, manifest{id: 2}).record
	for number, expected := range []string{"no proven revision", "is a job", "already deployed", "not in the history"} {
		if _, err := record.SelectRollbackEntry(number); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("entry %d: expected an error with %q, got %v", number, expected, err)
		}
	}
}
