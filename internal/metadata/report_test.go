package metadata

import (
	"encoding/json"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestEncodeWithinLimit_KeepsTokensAtEveryLevel(t *testing.T) {
	longText := strings.Repeat("x", 8000)
	status := pod.Status{
		Name: "web", RevisionNumber: 2, Reason: pod.ReasonRollbackRequested, Message: longText, RetryToken: "7", RollbackToken: "8:to=2",
		RollbackError: longText, Strategy: &pod.UpdateStrategy{OverlapBlocker: longText},
	}
	for maxBytes := 400; maxBytes < 32<<10; maxBytes += 100 {
		data := encodeWithinLimit(pod.Report{Pods: []pod.Status{status}}, maxBytes)
		var report pod.Report
		testutil.RequireNoError(t, json.Unmarshal(data, &report))
		actual, _ := report.FindPod("web")
		hasTokens := actual.RetryToken == status.RetryToken && actual.RollbackToken == status.RollbackToken && actual.RollbackError != ""
		if len(data) > maxBytes || !hasTokens || actual.RevisionNumber != status.RevisionNumber || actual.Reason != status.Reason {
			t.Fatalf("limit of %d bytes: got %s", maxBytes, data)
		}
	}
}
