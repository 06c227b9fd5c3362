package output

import "berth/internal/pod"

// StrategyCaveat qualifies a strategy that was computed from a manifest, without its images.
const StrategyCaveat = "An image's VOLUME can prevent overlap and rollback, and its HEALTHCHECK can stand in for a readinessProbe; " +
	"berth status has the final answer."

// FormatStrategy returns two escaped lines without newlines: whether an update overlaps, and whether a failed one is
// rolled back. A "no" is followed by the field that causes it and the remedy.
func FormatStrategy(strategy pod.UpdateStrategy) []string {
	return []string{
		"Overlap:  " + formatAnswer(strategy.Overlap, strategy.OverlapBlocker),
		"Rollback: " + formatAnswer(strategy.Rollback, strategy.RollbackBlocker),
	}
}

func formatAnswer(isAllowed bool, blocker string) string {
	switch {
	case isAllowed:
		return "yes"
	case blocker == "":
		return "no"
	}
	return "no, because " + EscapeControlChars(blocker)
}
