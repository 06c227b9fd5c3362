// Package logs implements "berth logs", which reads pod output from the state directory without the agent, or from Cloud Logging.
package logs

import (
	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/fleetcmd"
	"berth/internal/pod"
	"berth/internal/state/layout"
	"berth/internal/state/podlog"
)

type options struct {
	agent      cmdutil.LocalAgent
	fleet      fleetcmd.LogFlags
	query      query
	follow     bool
	timestamps bool
}

// NewCommand returns the logs command.
func NewCommand() *cobra.Command {
	var opts options
	cmd := opts.agent.ConfigureCommand(&cobra.Command{
		Use:   "logs POD|APPLICATION",
		Short: "Print a pod's output",
		Long: `Print the output of a pod's current run, including container restarts, or that
of every pod of an application. An update, a rollback, a boot and 'berth
restart' each start a new run. This does not require the agent.

With --instance, --label or --group, read the output of all runs on those VMs
from Cloud Logging. Without --since, that covers the last day, or 30 days with
--tail.`,
		Example: `  berth logs web
  berth logs -f --tail 20 web -c proxy
  berth logs --previous web     # the output before a crash or a rollback
  berth logs shop --instance web-1 --since 10m
  berth logs -f --tail 20 web --group web --region europe-west1`,
		Args:              cmdutil.PodArgs(1, 1),
		ValidArgsFunction: opts.agent.CompleteSubjects(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if opts.fleet.IsSet(cmd) {
				return opts.printRemoteLogs(cmd, pod.Name(args[0]))
			}
			return opts.printLogs(cmd, pod.Name(args[0]))
		},
	})
	opts.fleet.AddFlags(cmd)
	opts.agent.AddContainerFlag(cmd, &opts.query.container, "show only the container with this `NAME`")
	opts.query.AddFlags(cmd, "lines")
	flags := cmd.Flags()
	flags.BoolVarP(&opts.follow, "follow", "f", false, "stream output across restarts and updates until the pod ends")
	flags.BoolVarP(&opts.query.previous, "previous", "p", false, "show the previous process or, without a restart, the previous run")
	flags.IntVar(&opts.query.runNumber, "run", 0, "show the run with this `NUMBER`")
	flags.BoolVarP(&opts.timestamps, "timestamps", "t", false, "prefix each line with its timestamp")
	cmd.MarkFlagsMutuallyExclusive("follow", "previous")
	return cmd
}

func (o *options) printLogs(cmd *cobra.Command, name pod.Name) error {
	if err := o.agent.CheckStateDir(); err != nil {
		return err
	}
	ctx := cmd.Context()
	o.query.logsDir = layout.LogsDir(o.agent.StateDir)
	selection, err := newSelection(ctx, &o.agent, o.query, name)
	if err != nil {
		return err
	}
	logs, err := selection.selectLogs()
	if err != nil {
		return err
	}
	printer := newLinePrinter(cmd, o.timestamps)
	printer.showPod = selection.subject.IsApplication
	for _, status := range selection.subject.Pods {
		for _, container := range status.Containers {
			if o.query.container == "" {
				printer.addContainer(status.Name, container.Name)
			}
		}
	}
	merger := &logMerger{logsDir: o.query.logsDir, printer: printer}
	defer merger.Close()
	for _, log := range logs {
		if err := merger.addLog(log.ID, podlog.ReadOptions{Attempt: log.attempt, Since: o.query.Since, Tail: o.query.Tail}); err != nil {
			return err
		}
	}
	if o.follow {
		err := cmdutil.IgnoreInterrupt(ctx, followLogs(ctx, selection, merger))
		if err != nil || ctx.Err() != nil {
			return err
		}
	} else if len(logs) == 0 {
		cmd.PrintErrf("No output yet from %s; see 'berth status %[1]s'.\n", name)
	}
	return merger.printRemaining(ctx)
}
