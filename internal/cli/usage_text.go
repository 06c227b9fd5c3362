package cli

import (
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/cli/output"
)

// wrapFlagUsages makes the help of every command wrap the descriptions of flags to the terminal's width. A usage template could do
// that too, but would keep the linker from removing unused methods.
func wrapFlagUsages(root *cobra.Command) {
	printDefaultUsage := root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		writer := cmd.OutOrStderr()
		var text strings.Builder
		cmd.SetOut(&text)
		err := printDefaultUsage(cmd)
		cmd.SetOut(writer)
		flags := cmd.LocalFlags()
		wrapped := flags.FlagUsagesWrapped(output.DetectWidth(os.Stdout))
		_, writeErr := io.WriteString(writer, strings.Replace(text.String(), flags.FlagUsages(), wrapped, 1))
		return errors.Join(err, writeErr)
	})
}
