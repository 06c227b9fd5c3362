package fleetcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/cli/output"
	"berth/internal/fleet"
	"berth/internal/fleet/gce"
	"berth/internal/fleet/remotelog"
	"berth/internal/pod"
)

// failureLogsTimeout limits printFailureLogs, also if the API does not respond or is throttled.
const failureLogsTimeout = remotelog.IngestionTimeout + 15*time.Second

// logSourceFinder is a fleet.Backend whose nodes can export to Cloud Logging.
type logSourceFinder interface {
	FindLogSource(node string) (*gce.Client, gce.LogSource, bool)
}

// printFailureLogs prints the last lines of the run that caused the first of failures to standard error, or the reason why it
// cannot. revision is the hash of the deployed manifest, or empty for another operation. startedAt is when the rollout began.
func printFailureLogs(cmd *cobra.Command, backend fleet.Backend, revision pod.Hash, startedAt time.Time, failures []fleet.Failure) {
	finder, hasLogs := backend.(logSourceFinder)
	if !hasLogs || len(failures) == 0 {
		return
	}
	// A node that has reported a failure explains more than one that has timed out.
	first := failures[max(0, slices.IndexFunc(failures, func(failure fleet.Failure) bool { return !failure.TimedOut }))]
	client, source, found := finder.FindLogSource(first.Node)
	if !found {
		return
	}
	failure := remotelog.Failure{
		Instance: source.Instance, Name: first.Pod, Revision: revision, StartedAt: startedAt, TimedOut: first.TimedOut,
	}
	run, err := readFailedRun(cmd, client, source, failure)
	readCommand := fmt.Sprintf("berth logs %s --instance %s --zone %s --project %s", first.Pod, source.Name, source.Zone, client.Project())
	var message string
	switch {
	case errors.Is(err, remotelog.ErrNotLaunched) || cmd.Context().Err() != nil:
		return
	case errors.Is(err, remotelog.ErrNotIngested):
		message = fmt.Sprintf("Cannot show the pod's output: %v. Try later:\n  %s", err, readCommand)
	case err != nil:
		message = fmt.Sprintf("Cannot show the pod's output: %v", err)
	case len(run.Lines) == 0:
		message = fmt.Sprintf("Cloud Logging has no output from run %d of pod %s on %s.", run.RunNumber, run.Pod, source.Name)
	default:
		message = formatFailedRun(run, source.Name)
	}
	cmd.PrintErrln(output.EscapeMultiline(message))
}

func readFailedRun(cmd *cobra.Command, client *gce.Client, source gce.LogSource, failure remotelog.Failure) (remotelog.FailedRun, error) {
	ctx, cancel := context.WithTimeout(cmd.Context(), failureLogsTimeout)
	defer cancel()
	if err := client.CheckLogExport(ctx, source); err != nil {
		return remotelog.FailedRun{}, err
	}
	reader, err := client.NewLogReader(ctx)
	if err != nil {
		return remotelog.FailedRun{}, err
	}
	cmd.PrintErrf("Reading Cloud Logging, for up to %v.\n", failureLogsTimeout)
	return reader.ReadFailedRun(ctx, failure)
}

// formatFailedRun prefixes each line, so that neither a reader nor a CI system takes it for a message or a command of its own.
func formatFailedRun(run remotelog.FailedRun, nodeName string) string {
	const maxLineLength = 2000
	hasSeveralContainers := slices.ContainsFunc(run.Lines, func(line remotelog.Entry) bool { return line.Container != run.Lines[0].Container })
	lines := []string{fmt.Sprintf("Last lines of run %d of pod %s on %s:", run.RunNumber, run.Pod, nodeName)}
	for _, line := range run.Lines {
		text := output.EscapeLogLine(strings.TrimSuffix(line.Text, "\r"), false)
		if hasSeveralContainers {
			text = "[" + line.Container + "] " + text
		}
		if runes := []rune(text); len(runes) > maxLineLength {
			text = string(runes[:maxLineLength]) + "…"
		}
		lines = append(lines, "  | "+strings.ReplaceAll(text, "\n", `\n`))
	}
	return strings.Join(lines, "\n")
}
