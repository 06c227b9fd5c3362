package metadata

import (
	"bytes"
	"os"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestGolden_MinimalReport(t *testing.T) {
	golden, err := os.ReadFile("testdata/minimal_report.json")
	testutil.RequireNoError(t, err)
	golden = bytes.TrimSpace(golden)
	report := pod.Report{Time: time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC), BootID: "boot", Version: "1.0.0"}
	report.Modules = []pod.ModuleStatus{}
	report.Pods = []pod.Status{
		{Name: "db", Update: pod.UpdateCurrent},
		{
			Name: "web", Phase: pod.PhaseRunning, Ready: true, Update: pod.UpdateRolledBack, IntentHash: "aa", RevisionHash: "bb",
			Source: pod.SourceInstance, RestartToken: "7", RestartError: "timeout",
		},
	}
	testutil.AssertDeepEqual(t, string(encodeWithinLimit(report, len(golden))), string(golden))
	testutil.AssertDeepEqual(t, StatusAttribute, "berth/status")
}
