package output

import (
	"time"

	"berth/internal/pod"
)

// FormatRestartState describes a container that is in a crash loop or waits for a restart, and returns "" for any other.
// formatTime describes the time of the next restart. The result is not escaped.
func FormatRestartState(container pod.ContainerStatus, formatTime func(time.Time) string) string {
	switch {
	case container.CrashLoop && container.NextRestartAt != nil:
		return container.Name + " is in a crash loop; next restart " + formatTime(*container.NextRestartAt)
	case container.CrashLoop:
		return container.Name + " is in a crash loop"
	case container.NextRestartAt != nil:
		return container.Name + " exited; next restart " + formatTime(*container.NextRestartAt)
	}
	return ""
}
