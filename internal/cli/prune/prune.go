// Package prune implements "berth prune", which deletes unused images and the data of removed pods.
package prune

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
)

// NewCommand returns the prune command.
func NewCommand() *cobra.Command {
	var (
		agent cmdutil.LocalAgent
		req   control.PruneRequest
	)
	cmd := agent.ConfigureCommand(&cobra.Command{
		Use:   "prune [--volumes [POD]]",
		Short: "Delete unused images and, optionally, the data of removed pods",
		Long: `Delete the images and artifacts that no pod runs and no rollback needs.

With --volumes, also delete the image volumes and home directories of removed
pods, and the named volumes (claims) that no pod uses. That data cannot be
recovered. With POD, delete only that pod's data, which excludes named volumes.`,
		Example: `  berth prune
  berth prune --volumes --dry-run
  berth prune --volumes old-db`,
		Args:              cmdutil.PodArgs(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Pod = cmdutil.GetOptionalPod(args)
			req.Images = req.Pod == ""
			if req.Pod != "" && !req.Volumes {
				return cmdutil.NewUsageError(fmt.Errorf("add --volumes to delete the data of pod %s", req.Pod))
			}
			result, err := agent.Client().Prune(cmd.Context(), req)
			if err != nil && len(result.Items) == 0 {
				return err
			}
			stdout := cmd.OutOrStdout()
			_, printErr := fmt.Fprint(stdout, formatResult(output.DetectStyle(stdout), result, req.DryRun))
			return errors.Join(err, printErr)
		},
	})
	cmd.Flags().BoolVar(&req.Volumes, "volumes", false, "also delete the volumes and home directories of removed pods")
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "list the items without deleting them")
	return cmd
}

func formatResult(style output.Style, result control.PruneResult, dryRun bool) string {
	if len(result.Items) == 0 {
		return "Nothing to prune.\n"
	}
	table := output.NewTable(style, "KIND", "SIZE", "NAME")
	var totalBytes int64
	for _, item := range result.Items {
		table.AddRow(output.NewCell(item.Kind), output.NewCell(output.FormatSize(item.Bytes)), output.NewCell(item.Name))
		totalBytes += item.Bytes
	}
	if dryRun {
		return table.Render() + "Would free " + output.FormatSize(totalBytes) + ".\n"
	}
	return table.Render() + "Freed " + output.FormatSize(totalBytes) + ".\n"
}
