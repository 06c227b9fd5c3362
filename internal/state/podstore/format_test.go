package podstore

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/internal/pod/lifecycle"
	"berth/test/testutil"
)

// The first release encoded every fixture in testdata. Never regenerate them.

func readJSONFile(t *testing.T, path string) map[string]any {
	t.Helper()
	content, err := os.ReadFile(path)
	var decoded map[string]any
	testutil.RequireNoError(t, err, json.Unmarshal(content, &decoded))
	return decoded
}

// saveAndRead saves record durably and returns the content of its file.
func saveAndRead(t *testing.T, store *Store, record *lifecycle.Record) map[string]any {
	t.Helper()
	testutil.RequireNoError(t, store.Save(record), store.Sync(record.Name))
	return readJSONFile(t, buildRecordPath(store.durableDir, record.Name))
}

// The fixture every-field sets every field of format 1, so writing it back detects a renamed or dropped key.
func TestFormat1_EveryFieldRoundTrips(t *testing.T) {
	paths := newTempLayout(t)
	testutil.RequireNoError(t, os.CopyFS(paths.StateDir, os.DirFS("testdata/v1")))
	store, records, corrupt := openStore(t, paths)
	if len(records) != 2 || len(corrupt) > 0 {
		t.Fatalf("expected 2 records, got %d and the errors %v", len(records), corrupt)
	}
	if web := records["web"]; !web.Current.IsProven() || web.Current.Spec.Containers[0].Image != "nginx:1.27" || web.Rollback == nil {
		t.Errorf("web: %+v", web)
	}
	for name, record := range records {
		expected := readJSONFile(t, buildRecordPath("testdata/v1/pods", name))
		if name == "every-field" {
			deleteExclusiveFlags(expected["record"].(map[string]any))
		}
		if diff := cmp.Diff(expected, saveAndRead(t, store, &record)); diff != "" {
			t.Errorf("%s (-expected +actual):\n%s", name, diff)
		}
	}
}

// deleteExclusiveFlags deletes two keys that no release writes together with `result` and `resumed` respectively, and that
// an instance therefore cannot represent. TestFormat1_EveryStateRoundTrips covers both.
func deleteExclusiveFlags(record map[string]any) {
	for _, key := range []string{"current", "next", "standby"} {
		delete(record[key].(map[string]any), "parked")
		delete(record[key].(map[string]any), "forced")
	}
}

// Each line of v1-states.jsonl is a record file. Together they have every combination of an instance's state fields.
func TestFormat1_EveryStateRoundTrips(t *testing.T) {
	fixtures, err := os.ReadFile("testdata/v1-states.jsonl")
	paths := newTempLayout(t)
	testutil.RequireNoError(t, err, os.MkdirAll(paths.RecordsDir(), 0o700))
	recordPath := buildRecordPath(paths.RecordsDir(), "web")
	for index, fixture := range bytes.Split(bytes.TrimSpace(fixtures), []byte("\n")) {
		// The run directory has the backup of the previous fixture.
		testutil.RequireNoError(t, os.RemoveAll(paths.RunDir), os.WriteFile(recordPath, fixture, 0o600))
		expected := readJSONFile(t, recordPath)
		store, records, _ := openStore(t, paths)
		record, found := records["web"]
		if !found {
			t.Fatalf("line %d: record was not loaded", index+1)
		}
		if diff := cmp.Diff(expected, saveAndRead(t, store, &record)); diff != "" {
			t.Errorf("line %d (-expected +actual):\n%s", index+1, diff)
		}
	}
}
