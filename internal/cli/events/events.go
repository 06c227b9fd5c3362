// Package events implements "berth events", which reads the event log without the agent, or from Cloud Logging.
package events

import (
	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/fleetcmd"
	"berth/internal/fleet/remotelog"
	"berth/internal/pod"
	"berth/internal/state/eventlog"
	"berth/internal/state/layout"
)

type options struct {
	cmdutil.RangeFlags
	agent        cmdutil.LocalAgent
	fleet        fleetcmd.LogFlags
	follow       bool
	warningsOnly bool
	asJSON       bool
}

// NewCommand returns the events command.
func NewCommand() *cobra.Command {
	var opts options
	cmd := opts.agent.ConfigureCommand(&cobra.Command{
		Use:   "events [POD|APPLICATION]",
		Short: "Show pod events",
		Long: `Show events such as launches, crashes and rollbacks, oldest first. This does not
require the agent, and includes pods that have been removed.

With --instance, --label or --group, read the events of those VMs from Cloud
Logging. Without --since, that covers the last day, or 30 days with --tail.`,
		Example: `  berth events --since 1h
  berth events web --trouble
  berth events -f --json
  berth events shop --group web --region europe-west1 --trouble`,
		Args:              cmdutil.PodArgs(0, 1),
		ValidArgsFunction: opts.agent.CompleteSubjects(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if opts.fleet.IsSet(cmd) {
				return opts.printRemoteEvents(cmd, cmdutil.GetOptionalPod(args))
			}
			return opts.printEvents(cmd, cmdutil.GetOptionalPod(args))
		},
	})
	opts.AddFlags(cmd, "events")
	opts.fleet.AddFlags(cmd)
	cmd.Flags().BoolVarP(&opts.follow, "follow", "f", false, "stream new events")
	cmd.Flags().BoolVar(&opts.warningsOnly, "trouble", false, "show only failure events")
	cmd.Flags().BoolVar(&opts.asJSON, "json", false, "print one JSON object per line")
	return cmd
}

func (o *options) newPrinter(cmd *cobra.Command, showNode bool) batchPrinter {
	if o.asJSON {
		return newJSONPrinter(cmd.OutOrStdout())
	}
	return newTablePrinter(cmd.OutOrStdout(), showNode)
}

func (o *options) printEvents(cmd *cobra.Command, name pod.Name) error {
	if err := o.agent.CheckStateDir(); err != nil {
		return err
	}
	ctx := cmd.Context()
	eventsDir := layout.EventsDir(o.agent.StateDir)
	filter := eventlog.Filter{
		Pod: name, Application: cmdutil.GetApplicationName(name), Since: o.Since, Tail: o.Tail, WarningsOnly: o.warningsOnly,
	}
	printBatch := o.newPrinter(cmd, false)
	printLocal := func(events []pod.Event) error {
		batch := make([]nodeEvent, len(events))
		for i, event := range events {
			batch[i].Event = event
		}
		return printBatch(batch)
	}
	if o.follow {
		return cmdutil.IgnoreInterrupt(ctx, eventlog.Follow(ctx, eventsDir, filter, printLocal))
	}
	events, err := eventlog.List(eventsDir, filter)
	if err != nil {
		return err
	}
	if len(events) == 0 && !o.asJSON {
		cmd.PrintErrln("No events.")
	}
	return printLocal(events)
}

func (o *options) printRemoteEvents(cmd *cobra.Command, name pod.Name) error {
	query := remotelog.Query{ReadsEvents: true, Pod: name, Application: cmdutil.GetApplicationName(name), Since: o.Since, Tail: o.Tail}
	if o.warningsOnly {
		query.EventKinds = pod.ListWarningKinds()
	}
	printBatch := o.newPrinter(cmd, !o.fleet.SelectsOneInstance())
	return o.fleet.ReadEntries(cmd, query, o.follow, func(entries []remotelog.Entry) error {
		batch := make([]nodeEvent, len(entries))
		for i, entry := range entries {
			batch[i] = nodeEvent{Node: o.fleet.FormatInstance(entry.Instance), Event: entry.Event}
		}
		return printBatch(batch)
	})
}
