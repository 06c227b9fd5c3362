package supervisorapi

import (
	"strconv"
	"strings"

	"berth/internal/pod"
)

// attemptIDSeparator cannot occur in a pod name or a task name.
const attemptIDSeparator = "+"

// FormatAttemptID returns the ID of an attempt, such as "web.3+app+0". It names the attempt's cgroup and container.
func FormatAttemptID(runID pod.RunID, taskName string, attempt int) string {
	return runID.String() + attemptIDSeparator + taskName + attemptIDSeparator + strconv.Itoa(attempt)
}

// IsAttemptID reports whether name, a cgroup or container name of the supervisor, belongs to an attempt.
func IsAttemptID(name string) bool { return strings.Contains(name, attemptIDSeparator) }

// IsRunCgroup reports whether procCgroup, the content of /proc/PID/cgroup, names the cgroup of an attempt of runID.
func IsRunCgroup(procCgroup string, runID pod.RunID) bool {
	return strings.Contains(procCgroup, "/"+runID.String()+attemptIDSeparator)
}
