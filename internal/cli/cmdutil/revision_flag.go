package cmdutil

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/cli/output"
)

// AddRevisionFlag adds a flag for a revision number, which completes to the history of the pod in the first argument.
func (a *LocalAgent) AddRevisionFlag(cmd *cobra.Command, number *int, flagName, usage string) {
	cmd.Flags().IntVar(number, flagName, 0, usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flagName, a.completeRevisionNumbers))
}

// completeRevisionNumbers lists the newest revision first.
func (a *LocalAgent) completeRevisionNumbers(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), optionalReportTimeout)
	defer cancel()
	entries, _ := a.Client().ListHistory(ctx, GetOptionalPod(args)) // Shell completion cannot display an error.
	var numbers []cobra.Completion
	for _, entry := range slices.Backward(entries) {
		description := fmt.Sprintf("%s, %s", entry.Result, entry.Time.Local().Format(time.DateTime))
		numbers = append(numbers, cobra.CompletionWithDesc(strconv.Itoa(entry.Number), output.EscapeControlChars(description)))
	}
	return numbers, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

// ValidateRevisionFlag rejects an explicit value below 1 for a flag that AddRevisionFlag added.
func ValidateRevisionFlag(flagName string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, _ []string) error {
		number, err := cmd.Flags().GetInt(flagName)
		if err == nil && number < 1 && cmd.Flags().Changed(flagName) {
			return fmt.Errorf("--%s must be a revision number from 'berth history', got %d", flagName, number)
		}
		return err
	}
}
