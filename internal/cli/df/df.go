// Package df implements "berth df", which shows what uses the disk space of the state directory.
package df

import (
	"encoding/json"
	"io"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
)

// NewCommand returns the df command.
func NewCommand() *cobra.Command {
	var (
		agent           cmdutil.LocalAgent
		asJSON, showAll bool
	)
	cmd := agent.ConfigureCommand(&cobra.Command{
		Use:        "df [POD]",
		SuggestFor: []string{"du", "system", "images", "volume", "volumes"},
		Short:      "Show the disk space of images, volumes, writable layers and logs",
		Long: `Show the size and the owners of each image, artifact, volume, writable layer
and log in the state directory, and how much 'berth prune' would free. With POD,
show only those of one pod or application.

The totals count a shared layer or a hard-linked file once. Host paths,
persistent disks and other mounts are not measured.`,
		Example: `  berth df
  berth df shop
  berth df --json | jq '.items[] | select(.reclaimable) | {name, bytes}'`,
		Args:              cmdutil.PodArgs(0, 1),
		ValidArgsFunction: agent.CompleteSubjects(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := agent.Client().MeasureDisk(cmd.Context(), cmdutil.GetOptionalPod(args))
			if err != nil {
				return err
			}
			stdout := cmd.OutOrStdout()
			if asJSON {
				encoder := json.NewEncoder(stdout)
				encoder.SetIndent("", "  ")
				return encoder.Encode(report)
			}
			style := output.DetectStyle(stdout)
			r := renderer{style: style, showAll: showAll || !style.IsTerminal, isFiltered: len(args) > 0}
			_, err = io.WriteString(stdout, r.renderReport(report))
			cmdutil.PrintWarnings(cmd, report.Warnings...)
			return err
		},
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	cmd.Flags().BoolVarP(&showAll, "all", "a", false, "on a terminal, list more than the largest items, with full names")
	return cmd
}
