package consulkv

import (
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
)

func FuzzSplitTokenKey(f *testing.F) {
	for _, key := range []string{"intent/n1/web/retry", "intent/n1/web/rollback", "intent/n1/retry", "reality/n1/web/retry"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		node, name, kind, isToken := SplitTokenKey(key)
		if _, _, isIntent := SplitKey(key, IntentRoot); isToken && (isIntent || TokenKey(node, name, kind) != key) {
			t.Errorf("key %q was parsed as the %s token of pod %q on node %q", key, kind, name, node)
		}
	})
}

func TestHealth_CarriesRetryAndRollbackFields(t *testing.T) {
	status := pod.Status{
		Name: "web", Update: pod.UpdateRolledBack, RevisionNumber: 2, Reason: pod.ReasonRollbackRequested, RetryToken: "7",
		RollbackToken: "8:to=2", RollbackError: "timeout", Strategy: &pod.UpdateStrategy{Rollback: true, OverlapBlocker: "hostNetwork"},
	}
	encoded, err := NewHealth(&status).Encode("n1", "web", time.Now())
	testutil.RequireNoError(t, err)
	decoded, err := DecodeHealth("web", encoded)
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, decoded, status)
	testutil.AssertDeepEqual(t, NewHealth(&status).Matches(encoded), true)
}
