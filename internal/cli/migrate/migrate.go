// Package migrate implements "berth migrate", which moves a running container from konlet to Berth.
package migrate

import (
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/compat/konlet"
)

// NewCommand returns the migrate command.
func NewCommand() *cobra.Command {
	var (
		agent   cmdutil.LocalAgent
		undo    bool
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Move a running container from konlet to Berth",
		Long: `Wait until Berth has pulled the image, disable konlet, stop its Docker container
without deleting it, and launch the same declaration. If the pod fails or this
command is interrupted, the Docker container is started again.

Host paths, disks and named volumes are used in place. The data in the image's
VOLUME paths is copied, and Docker retains the original. --undo does not copy it
back.`,
		Example: "  berth migrate\n  berth migrate --undo",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if timeout <= 0 {
				return cmdutil.NewUsageError(fmt.Errorf("--timeout must be positive, got %v", timeout))
			}
			migration := konlet.Migration{
				StateDir:       agent.StateDir,
				ReportProgress: func(step string) { cmd.PrintErrln(output.EscapeControlChars(step)) },
			}
			if undo {
				return migration.Undo(cmd.Context())
			}
			// A dropped SSH connection must trigger the rollback, or the VM could be left with neither container.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP, syscall.SIGPIPE)
			defer stop()
			return migration.Run(ctx, timeout)
		},
	}
	cmd.Flags().BoolVar(&undo, "undo", false, "stop Berth's pod and enable konlet again")
	cmd.Flags().DurationVar(&timeout, "timeout", 6*time.Minute, "maximum time from the launch until the pod is proven")
	return agent.ConfigureCommand(cmd)
}
