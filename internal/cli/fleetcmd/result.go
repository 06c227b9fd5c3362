package fleetcmd

import (
	"errors"
	"fmt"
	"strings"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/fleet"
)

// summarizeResult returns the node counts of a rollout, such as "3 done, 1 failed, 2 not started".
func summarizeResult(plan fleet.Plan, result fleet.Result) string {
	unchangedCount := len(plan.FilterSteps(fleet.ActionNone)) - result.Regressed
	notStartedCount := len(plan.Steps) - unchangedCount - result.Done - len(result.Failures) - result.Unfinished - result.Skipped
	var summary strings.Builder
	fmt.Fprintf(&summary, "%d done", result.Done)
	for _, category := range []struct {
		count int
		label string
	}{
		{len(result.Failures), "failed"},
		{result.Unfinished, "in progress"},
		{result.Skipped, "skipped"},
		{unchangedCount, "unchanged"},
		{notStartedCount, "not started"},
	} {
		if category.count > 0 {
			fmt.Fprintf(&summary, ", %d %s", category.count, category.label)
		}
	}
	if result.Undone > 0 {
		fmt.Fprintf(&summary, "; then %d undone", result.Undone)
	}
	return summary.String()
}

// collectNodeFailures returns an error that lists the failed nodes below heading, or nil if no node failed. Its exit code
// is ExitTimeout if every failure was a timeout.
func collectNodeFailures(heading string, result fleet.Result) error {
	if len(result.Failures) == 0 {
		return nil
	}
	var lines []string
	if heading != "" {
		lines = append(lines, heading)
	}
	exitCode := cmdutil.ExitTimeout
	for _, failure := range result.Failures {
		lines = append(lines, formatNodeFailure(failure, ""))
		if !failure.TimedOut {
			exitCode = cmdutil.ExitFailure
		}
	}
	for _, failure := range result.UndoFailures {
		lines = append(lines, formatNodeFailure(failure, "undo: "))
	}
	return cmdutil.NewExitError(exitCode, errors.New(strings.Join(lines, "\n")))
}

func formatNodeFailure(failure fleet.Failure, prefix string) string {
	reason := strings.ReplaceAll(failure.Reason, "\n", "\n    ")
	kind := "pod"
	if failure.IsApplication {
		kind = "application"
	}
	return fmt.Sprintf("  %s: %s%s %s: %s", output.EscapeControlChars(failure.Node), prefix, kind, failure.Pod, reason)
}
