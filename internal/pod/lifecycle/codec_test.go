package lifecycle

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"berth/internal/pod"
)

func encodeRecord(t *testing.T, record Record) string {
	encoded, err := record.MarshalJSON()
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded)
}

func decodeRecord(t *testing.T, encoded string) Record {
	var record Record
	if err := json.Unmarshal([]byte(encoded), &record); err != nil {
		t.Fatal(err)
	}
	return record
}

// Decoding is the inverse of encoding for every record that ComputePlan returns.
func TestCodec_RoundTrip(t *testing.T) {
	for seed := range *historyCount / 8 {
		runRandomInputs(seed, func(record Record, desired Intent, observed Observation) Plan {
			plan := ComputePlan(record, desired, observed)
			if decoded := decodeRecord(t, encodeRecord(t, plan.Record)); !reflect.DeepEqual(plan.Record, decoded) {
				if diff := cmp.Diff(plan.Record, decoded, cmpopts.EquateEmpty()); diff != "" {
					t.Fatalf("seed %d (-expected +actual):\n%s", seed, diff)
				}
			}
			return plan
		})
	}
}

func TestCodec_InstancePhases(t *testing.T) {
	const launched = `"run":1,"launched":"2027-01-02T03:04:05Z"`
	for fields, expected := range map[string]Phase{
		``:                           PhasePending,
		`"parked":true`:              PhaseSuspended,
		`"run":1`:                    PhaseProvisioning,
		launched:                     PhaseStarting,
		launched + `,"served":true`:  PhaseStabilizing,
		launched + `,"settled":true`: PhaseProven,
		launched + `,"served":true,"takingOver":true`: PhaseTakingOver,
		launched + `,"served":true,"settled":true`:    PhaseProven,
		launched + `,"served":true,"failure":"x"`:     PhaseFailed,
		launched + `,"settled":true,"result":{}`:      PhaseCompleted,
		launched + `,"failure":"x","result":{}`:       PhaseCompleted,
		`"run":1,"result":{}`:                         PhaseCompleted,
	} {
		if actual := decodeRecord(t, `{"current":{`+fields+`}}`).Current.Phase; actual != expected {
			t.Errorf("{%s}: expected %v, got %v", fields, expected, actual)
		}
	}
}

func TestCodec_OtherStates(t *testing.T) {
	getTrigger := func(r Record) any { return r.Current.Trigger }
	getMaturity := func(r Record) any { return r.Current.Maturity }
	getRestartPhase := func(r Record) any { return r.Restart.Phase }
	getDeletionPhase := func(r Record) any { return r.Deletion.Phase }
	for _, test := range []struct {
		encoded  string
		getState func(Record) any
		expected any
	}{
		{`{"current":{}}`, getTrigger, TriggerUpdate},
		{`{"current":{"forced":true}}`, getTrigger, TriggerRestart},
		{`{"current":{"resumed":true}}`, getTrigger, TriggerRecovery},
		{`{"current":{}}`, getMaturity, MaturityUntested},
		{`{"current":{"wasReady":true}}`, getMaturity, MaturityWasReady},
		{`{"current":{"proven":true}}`, getMaturity, MaturitySucceeded},
		{`{"current":{"wasReady":true,"proven":true}}`, getMaturity, MaturityProven},
		{`{}`, getRestartPhase, RestartNone},
		{`{"restart":{"due":true,"pending":true}}`, getRestartPhase, RestartRequested},
		{`{"restart":{"pending":true}}`, getRestartPhase, RestartInProgress},
		{`{}`, getDeletionPhase, DeletionNone},
		{`{"missing":"2027-01-02T03:04:05Z"}`, getDeletionPhase, DeletionGracePeriod},
		{`{"missing":"2027-01-02T03:04:05Z","terminating":true}`, getDeletionPhase, DeletionTerminating},
	} {
		if actual := test.getState(decodeRecord(t, test.encoded)); actual != test.expected {
			t.Errorf("%s: expected %v, got %v", test.encoded, test.expected, actual)
		}
	}
}

// The ID names cached secrets on disk. Its input is the fingerprint's JSON as the first release encoded it.
func TestRevisionID_ReleasedEncoding(t *testing.T) {
	revision := manifest{id: 1}.buildRevision(0)
	expected := pod.ComputeHash(fmt.Sprintf(`{"shape":"%s","digests":{"app":"1@0"}}`, revision.Spec.Hash()))
	if actual := revision.ID(); actual != expected {
		t.Errorf("expected %s, got %s", expected, actual)
	}
}
