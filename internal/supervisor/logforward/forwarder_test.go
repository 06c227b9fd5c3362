package logforward

import (
	"encoding/json"
	"testing"

	"berth/internal/platform/process"
	"berth/internal/state/podlog"
	"berth/test/testutil"
)

// A new supervisor reads this format from the previous one, so it must not change.
func TestStoredState_Format(t *testing.T) {
	const golden = `{"cursor":[10,20,30],"process":{"pid":42,"born":4242}}`
	expected := storedState{Cursor: podlog.Cursor{10, 20, 30}, ProcessID: process.ID{PID: 42, StartTime: 4242}}
	var decoded storedState
	testutil.RequireNoError(t, json.Unmarshal([]byte(golden), &decoded))
	testutil.AssertEqual(t, "decoded", decoded, expected)
	testutil.AssertEqual(t, "encoded", string(testutil.MustGet(json.Marshal(expected))), golden)
}
