// Package history implements "berth history".
package history

import (
	"encoding/json"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/pod"
)

type options struct {
	agent  cmdutil.LocalAgent
	asJSON bool
	// showNumber is 0 unless --show is set.
	showNumber int
}

// NewCommand returns the history command.
func NewCommand() *cobra.Command {
	var opts options
	cmd := opts.agent.ConfigureCommand(&cobra.Command{
		Use:   "history POD|APPLICATION",
		Short: "List a pod's last revisions, or print the manifest of one",
		Long: `List the last 10 revisions of a pod on this VM, oldest first, with their images,
digests and results. 'berth rollback POD --to N' deploys one of them again.
For an application, list the revisions of each of its pods.`,
		Example: `  berth history web
  berth history shop    # every pod of the application shop
  berth history web --show 3 > web.yaml
  berth history web --json | jq -r '.[] | select(.current) | .images[].digest'`,
		Args:              cobra.MatchAll(cmdutil.PodArgs(1, 1), cmdutil.ValidateRevisionFlag("show")),
		ValidArgsFunction: opts.agent.CompleteSubjects(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			subject, err := opts.agent.GetSubject(cmd.Context(), pod.Name(args[0]))
			switch {
			case err != nil:
				return err
			case subject.IsApplication:
				return opts.printApplicationHistory(cmd, subject)
			case opts.showNumber != 0:
				return opts.printManifest(cmd, subject.Name)
			}
			return opts.printHistory(cmd, subject.Name)
		},
	})
	cmd.Flags().BoolVar(&opts.asJSON, "json", false, "print the revisions as a JSON array")
	opts.agent.AddRevisionFlag(cmd, &opts.showNumber, "show", "print the manifest of revision `N`")
	cmd.MarkFlagsMutuallyExclusive("json", "show")
	return cmd
}

func (o *options) printHistory(cmd *cobra.Command, name pod.Name) error {
	entries, err := o.agent.Client().ListHistory(cmd.Context(), name)
	if err != nil {
		return err
	}
	stdout := cmd.OutOrStdout()
	if o.asJSON {
		return printJSON(stdout, append([]pod.HistoryEntry{}, entries...))
	}
	if len(entries) == 0 {
		printEmptyNotice(cmd, name)
		return nil
	}
	_, err = io.WriteString(stdout, renderHistory(output.DetectStyle(stdout), entries))
	return err
}

func printJSON[Entry pod.HistoryEntry | memberEntry](stdout io.Writer, entries []Entry) error {
	encoder := json.NewEncoder(stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(entries)
}

func printEmptyNotice(cmd *cobra.Command, name pod.Name) {
	cmd.PrintErrf("No revision has been deployed; see 'berth status %s'.\n", name)
}

func (o *options) printManifest(cmd *cobra.Command, name pod.Name) error {
	text, err := o.agent.Client().ReadManifest(cmd.Context(), name, o.showNumber)
	if err != nil {
		return err
	}
	stdout := cmd.OutOrStdout()
	_, err = io.WriteString(stdout, renderManifest(output.DetectStyle(stdout), text))
	return err
}

// renderManifest returns text unchanged for a file or a pipe, so that its hash and its signature remain valid.
func renderManifest(style output.Style, text string) string {
	if !style.IsTerminal {
		return text
	}
	return strings.TrimSuffix(output.EscapeMultiline(strings.ReplaceAll(text, "\r\n", "\n")), "\n") + "\n"
}
