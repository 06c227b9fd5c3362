package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"berth/internal/platform/version"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), formatVersion())
			return err
		},
	}
}

func formatVersion() string {
	return fmt.Sprintf("berth %s %s/%s", version.String(), runtime.GOOS, runtime.GOARCH)
}
