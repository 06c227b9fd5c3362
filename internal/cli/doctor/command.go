package doctor

import (
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/metadata"
)

// NewCommand returns the doctor command.
func NewCommand() *cobra.Command {
	var (
		agent      cmdutil.LocalAgent
		configPath string
		asJSON     bool
	)
	cmd := agent.ConfigureCommand(&cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run pods and suggest fixes",
		Long: `Check the agent, its config, the supervisor, the OCI runtime, cgroups, the kernel's
features, the state directory's filesystem, disk space, metadata, guest attributes,
access scopes and konlet.
The checks are read-only. The exit code is 1 if there is a problem, and 0 if there
are only warnings.`,
		Example: "  sudo berth doctor",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			agentPath, _ := cmdutil.FindAgentBinary() // If it is not found, remediations use its file name.
			results := RunChecks(cmd.Context(), Options{
				StateDir:   agent.StateDir,
				ConfigPath: configPath,
				AgentPath:  cmp.Or(agentPath, cmdutil.AgentBinaryName),
				Metadata:   metadata.New(),
			})
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			if err := printResults(cmd.OutOrStdout(), results, asJSON); err != nil {
				return err
			}
			if slices.ContainsFunc(results, func(result Result) bool { return result.Level == LevelError }) {
				return cmdutil.NewExitError(cmdutil.ExitFailure, nil)
			}
			return nil
		},
	})
	cmd.Flags().StringVar(&configPath, "config", "", "the agent's config `FILE`, if not the default")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the results as JSON")
	return cmd
}

func printResults(stdout io.Writer, results []Result, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(stdout).Encode(results)
	}
	colors := map[Level]output.Color{LevelOK: output.Green, LevelWarning: output.Yellow, LevelError: output.Red}
	table := output.NewTable(output.DetectStyle(stdout))
	var empty output.Cell
	for _, result := range results {
		detailLines := strings.Split(result.Detail, "\n")
		level := output.NewColorCell(string(result.Level), colors[result.Level])
		table.AddRow(level, output.NewCell(result.Check), output.NewCell(detailLines[0]))
		for _, line := range detailLines[1:] {
			table.AddRow(empty, empty, output.NewCell(line))
		}
		for line := range strings.Lines(result.Remediation) {
			table.AddRow(empty, empty, output.NewColorCell("  "+strings.TrimSuffix(line, "\n"), output.Cyan))
		}
	}
	_, err := io.WriteString(stdout, table.Render())
	return err
}
