// Package status implements "berth status" for the local VM. Package fleetcmd extends the command to other nodes.
package status

import (
	"encoding/json"
	"io"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/pod"
)

type options struct {
	agent       cmdutil.LocalAgent
	asJSON      bool
	watch       bool
	showModules bool
}

// NewCommand returns the status command.
func NewCommand() *cobra.Command {
	var opts options
	cmd := opts.agent.ConfigureCommand(&cobra.Command{
		Use:        "status [POD|APPLICATION]",
		Aliases:    []string{"ps"},
		SuggestFor: []string{"inspect", "list", "ls"},
		Short:      "List the pods, or show one pod or application in detail",
		Long: `List the pods, and any module of the agent that has failed. For one pod, also
show its address, names, ports, volumes, dependencies, schedule and containers.
For an application, show the result of its last update and its pods.`,
		Example: `  berth status
  berth status web --watch
  berth status --modules
  berth status --json | jq -r '.pods[] | select(.ready | not) | .name'`,
		Args:              cmdutil.PodArgs(0, 1),
		ValidArgsFunction: opts.agent.CompleteSubjects(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return opts.printStatus(cmd, cmdutil.GetOptionalPod(args))
		},
	})
	cmd.Flags().BoolVar(&opts.asJSON, "json", false, "print the status document; with --watch, one document per line")
	cmd.Flags().BoolVarP(&opts.watch, "watch", "w", false, "stream status changes")
	cmd.Flags().BoolVar(&opts.showModules, "modules", false, "also show every module of this VM's agent")
	return cmd
}

func (o *options) printStatus(cmd *cobra.Command, name pod.Name) error {
	ctx := cmd.Context()
	report, err := o.agent.Client().GetReport(ctx)
	if err != nil {
		return err
	}
	if o.watch {
		return cmdutil.IgnoreInterrupt(ctx, watchStatus(ctx, o.agent.Client(), o.newWatchPrinter(cmd, name)))
	}
	selected := FilterReport(report, name)
	if name != "" && len(selected.Pods) == 0 {
		return pod.NewNotFoundError(name)
	}
	stdout := cmd.OutOrStdout()
	if o.asJSON {
		encoder := json.NewEncoder(stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(selected)
	}
	r := renderer{style: output.DetectStyle(stdout), now: time.Now(), showModules: o.showModules}
	_, err = io.WriteString(stdout, r.renderReport(report, name))
	return err
}

// FilterReport returns report with only the pod name, or the pods of the application name. If name is empty, it returns report
// unchanged.
func FilterReport(report pod.Report, name pod.Name) pod.Report {
	if name != "" {
		report.Pods = append([]pod.Status{}, cmdutil.ResolveSubject(report.Pods, name).Pods...)
	}
	return report
}
