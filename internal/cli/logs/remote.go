package logs

import (
	"errors"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/fleet/remotelog"
	"berth/internal/pod"
	"berth/internal/state/podlog"
)

// printRemoteLogs prints the output of the pod or application name on the selected VMs, from Cloud Logging.
func (o *options) printRemoteLogs(cmd *cobra.Command, name pod.Name) error {
	if o.query.previous {
		return cmdutil.NewUsageError(errors.New("--previous applies only to this VM; the output from Cloud Logging includes earlier runs"))
	}
	printer := newLinePrinter(cmd, o.timestamps)
	defer printer.Close()
	query := remotelog.Query{
		Pod: name, Application: cmdutil.GetApplicationName(name), Container: o.query.container, RunNumber: o.query.runNumber,
		Since: o.query.Since, Tail: o.query.Tail,
	}
	return o.fleet.ReadEntries(cmd, query, o.follow, func(entries []remotelog.Entry) error {
		for _, entry := range entries {
			printer.addContainer(entry.Pod, entry.Container)
			printer.showPod = printer.showPod || entry.Pod != name
		}
		for _, entry := range entries {
			if !o.fleet.SelectsOneInstance() {
				printer.node = o.fleet.FormatInstance(entry.Instance)
			}
			line := podlog.Line{Time: entry.Time, Stream: podlog.Stdout, Text: []byte(entry.Text)}
			if entry.Stream == podlog.Notice.String() {
				line.Stream = podlog.Notice
			}
			if err := printer.printLine(podlog.ID{Run: pod.RunID{Pod: entry.Pod}, Container: entry.Container}, line); err != nil {
				return err
			}
		}
		return printer.flushOutput()
	})
}
