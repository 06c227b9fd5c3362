package supervisorapi

import (
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestFormatAttemptID(t *testing.T) {
	runID := pod.RunID{Pod: "web", RunNumber: 1}
	testutil.AssertEqual(t, "attempt ID", FormatAttemptID(runID, "app", 2), "web.1+app+2")
	testutil.AssertEqual(t, "attempt", IsAttemptID("web.1+app+2"), true)
	testutil.AssertEqual(t, "supervisor cgroup", IsAttemptID("keeper"), false)
	for procCgroup, expected := range map[string]bool{
		"0::/berth-1a2b/web.1+app+2\n":    true,
		"0::/berth-1a2b/web.12+app+0\n":   false,
		"0::/berth-1a2b/my-web.1+app+0\n": false,
	} {
		testutil.AssertEqual(t, procCgroup, IsRunCgroup(procCgroup, runID), expected)
	}
}
