package supervisorapi

import (
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestSplitAttemptID(t *testing.T) {
	expectedRun := pod.RunID{Pod: "web-1", RunNumber: 12}
	runID, taskName, attempt := SplitAttemptID(FormatAttemptID(expectedRun, "app.launch", 34))
	testutil.AssertEqual(t, "run", runID, expectedRun)
	testutil.AssertEqual(t, "task", taskName, "app.launch")
	testutil.AssertEqual(t, "attempt", attempt, 34)
}
