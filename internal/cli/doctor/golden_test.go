package doctor

import (
	"encoding/json"
	"os"
	"slices"
	"testing"
)

// TestGolden_Results pins the output format of "berth doctor --json".
func TestGolden_Results(t *testing.T) {
	expected := []Result{
		{Check: "config", Level: LevelOK, Detail: "/etc/berth.cfg"},
		{Check: "scopes", Level: LevelWarning, Detail: "a", Remediation: "b"},
		{Check: "agent", Level: LevelError, Detail: "c", Remediation: "d"},
	}
	golden, err := os.ReadFile("testdata/results.json")
	if err != nil {
		t.Fatal(err)
	}
	var decoded []Result
	if err := json.Unmarshal(golden, &decoded); err != nil || !slices.Equal(decoded, expected) {
		t.Errorf("decode: expected %+v, got %+v, error %v", expected, decoded, err)
	}
	if encoded, err := json.Marshal(expected); err != nil || string(encoded)+"\n" != string(golden) {
		t.Errorf("encode: expected %s, got %s, error %v", golden, encoded, err)
	}
}
