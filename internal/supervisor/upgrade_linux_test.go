package supervisor

import (
	"encoding/json"
	"testing"

	"berth/test/testutil"
)

// A new supervisor reads this format from the previous one, so it must not change.
func TestUpgradeState_Format(t *testing.T) {
	const golden = `{"exits":{"42":256},"files":{"/run/web.7/app.stdout":9}}`
	expected := upgradeState{WaitStatuses: map[int]int{42: 256}, FDs: map[string]int{"/run/web.7/app.stdout": 9}}
	var decoded upgradeState
	testutil.RequireNoError(t, json.Unmarshal([]byte(golden), &decoded))
	testutil.AssertDeepEqual(t, decoded, expected)
	testutil.AssertEqual(t, "encoded", string(testutil.MustGet(json.Marshal(expected))), golden)
}
