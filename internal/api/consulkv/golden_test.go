package consulkv

import (
	"bytes"
	"os"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestGolden_KeyLayout(t *testing.T) {
	testutil.AssertDeepEqual(t, IntentKey("n1", "web"), "intent/n1/web")
	testutil.AssertDeepEqual(t, RealityKey("n1", "web"), "reality/n1/web")
	testutil.AssertDeepEqual(t, HealthKey("n1", "web"), "health/web/n1")
	testutil.AssertDeepEqual(t, RolloutLockKey("web"), "lock/replication/web")
	testutil.AssertDeepEqual(t, IntentLockKey("n1", "web"), "lock/intent/n1/web")
	testutil.AssertDeepEqual(t, UUIDPodStatusKey("web"), "status/pods/web/preparer")
	testutil.AssertDeepEqual(t, UUIDPodKey("web"), "pods/web")
}

func TestGolden_HealthDocument(t *testing.T) {
	golden, err := os.ReadFile("testdata/health.json")
	testutil.RequireNoError(t, err)
	status, err := DecodeHealth("web", golden)
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, status, pod.Status{
		Name: "web", Phase: pod.PhaseRunning, Ready: true, Update: pod.UpdateRolledBack, IntentHash: "aa", RevisionHash: "bb",
		Message: "exit code 3", Source: pod.SourceConsul, RestartToken: "7", RestartError: "timeout",
	})
	encoded, err := NewHealth(&status).Encode("n1", "web", time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC))
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, string(encoded), string(bytes.TrimSpace(golden)))
	statuses := []HealthStatus{HealthPassing, HealthCritical, HealthUnknown}
	testutil.AssertDeepEqual(t, statuses, []HealthStatus{"passing", "critical", "unknown"})
}
