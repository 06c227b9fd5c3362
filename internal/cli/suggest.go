package cli

import (
	"slices"

	"github.com/spf13/cobra"
)

// isSafeToSuggest reports whether the command only reads, so that accepting it as a correction can do no harm. A new command is
// not suggested until it is listed here.
func isSafeToSuggest(cmd *cobra.Command) bool {
	return slices.Contains([]string{
		"completion", "df", "doctor", "events", "history", "logs", "status", "top", "validate", "version", "wait",
	}, cmd.Name())
}

// checkCommandName returns Cobra's error for an unknown command in args, with only the safe suggestions, or nil.
func checkCommandName(root *cobra.Command, args []string) error {
	root.DisableSuggestions = false
	defer func() { root.DisableSuggestions = true }()
	for _, cmd := range root.Commands() {
		if !cmd.Hidden && !isSafeToSuggest(cmd) {
			cmd.Hidden = true // Cobra finds a hidden command, and does not suggest it.
			defer func() { cmd.Hidden = false }()
		}
	}
	_, _, err := root.Find(args)
	return err
}
