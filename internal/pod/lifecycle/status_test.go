package lifecycle

import (
	"slices"
	"testing"

	"berth/internal/pod"
)

func TestBuildStatus_ReasonSurvivesAgentRestart(t *testing.T) {
	for name, test := range map[string]struct {
		update         manifest
		expectedState  pod.UpdateState
		expectedReason pod.Reason
	}{
		"unparsable":         {manifest{behavior: unparsable}, pod.UpdateRejected, pod.ReasonInvalidManifest},
		"provisioning error": {manifest{behavior: rejectedAtProvisioning}, pod.UpdateRejected, pod.ReasonProvisionFailed},
		"start failure":      {manifest{behavior: failsToStart}, pod.UpdateRolledBack, pod.ReasonContainerFailed},
		"never ready":        {manifest{behavior: neverReady}, pod.UpdateRolledBack, pod.ReasonReadyDeadlineExceeded},
		"rollback disabled":  {manifest{behavior: neverReady, rollbackFalse: true}, pod.UpdateFailed, pod.ReasonReadyDeadlineExceeded},
		"failed job":         {manifest{behavior: crashesBeforeReady, isJob: true}, pod.UpdateFailed, pod.ReasonRunFailed},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSimulator(t, 0)
			s.declareManifest(manifest{id: 1})
			s.runUntilConverged()
			s.declareManifest(test.update)
			s.runUntilConverged()
			s.restartAgent()
			if status := s.buildStatus(); status.Update != test.expectedState || status.Reason != test.expectedReason {
				s.fatalf("expected %s with reason %s", test.expectedState, test.expectedReason)
			}
		})
	}
}

func TestBuildStatus_ReportsOperationReason(t *testing.T) {
	s := newSimulator(t, 0)
	s.declareManifest(manifest{behavior: failsToPull})
	s.runUntilConverged()
	if status := s.buildStatus(); status.Update != pod.UpdateRetrying || status.Reason != pod.ReasonImagePullFailed {
		s.fatalf("expected Retrying with reason ImagePullFailed")
	}
}

func TestBuildStatus_RecordWithoutReason(t *testing.T) {
	for _, encoded := range []string{
		`{"refusal":{"cause":"message"}}`,
		`{"reversal":{"cause":"message"}}`,
		`{"current":{"run":1,"launched":"2027-01-02T03:04:05Z","failure":"message"}}`,
	} {
		record := decodeRecord(t, encoded)
		if status := BuildStatus(&record, Observation{}); status.Message != "message" || status.Reason != pod.ReasonUnknown {
			t.Errorf("%s: got message %q and reason %q", encoded, status.Message, status.Reason)
		}
	}
}

func TestRecordRejection_AddsReasonWithoutEvent(t *testing.T) {
	input := newPlanInput(PhaseProven)
	input.desired = manifest{behavior: unparsable}.buildIntent()
	input.desired.Reason = pod.ReasonUntrusted
	input.record.IntentHash = input.desired.Hash
	input.record.Rejection = &Rejection{Message: input.desired.RejectionMessage, ByAdmission: true}
	if plan := input.computePlan(); len(plan.Events) > 0 || plan.Record.Rejection.Reason != pod.ReasonUntrusted {
		t.Errorf("got events %v and rejection %+v", plan.Events, plan.Record.Rejection)
	}
}

func TestBuildStatus_AppendsRunWarnings(t *testing.T) {
	input := newPlanInput(PhaseProven)
	input.desired.Warnings = []string{"manifest"}
	input.run.Warnings = []string{"run"}
	plan := input.computePlan()
	if actual := BuildStatus(&plan.Record, input.observed).Warnings; !slices.Equal(actual, []string{"manifest", "run"}) {
		t.Errorf("got warnings %q", actual)
	}
}
