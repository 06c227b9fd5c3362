package supervisorapi

import (
	"strconv"
	"strings"

	"berth/internal/pod"
)

// SplitAttemptID returns the arguments of the call of FormatAttemptID that returned attemptID.
func SplitAttemptID(attemptID string) (runID pod.RunID, taskName string, attempt int) {
	runText, remainder, _ := strings.Cut(attemptID, attemptIDSeparator)
	taskName, attemptText, _ := strings.Cut(remainder, attemptIDSeparator)
	runID, _ = pod.ParseRunID(runText)
	attempt, _ = strconv.Atoi(attemptText)
	return runID, taskName, attempt
}
