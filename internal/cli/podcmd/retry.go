package podcmd

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/pod"
)

// NewRetryCommand returns the retry command.
func NewRetryCommand() *cobra.Command {
	var wait bool
	cmd := operation{
		call: func(cmd *cobra.Command, client control.Client, name pod.Name) (string, error) {
			return retryPod(cmd, client, name, wait)
		},
		waitsForLaunch: &wait,
	}.configureCommand(&cobra.Command{
		Use:   "retry POD|APPLICATION...",
		Short: "Deploy a rolled-back, failed or rejected manifest again",
		Long: `Deploy the latest manifest of pods that are RolledBack, Failed or Rejected
again, with the same proof and rollback as any update. Image tags are resolved
again. This also ends a 'berth rollback'. A pod that is Retrying makes its next
attempt now. Any other pod is unchanged.`,
		Example: `  berth retry web           # after granting access to its image
  berth retry web --wait    # exit with 1 unless the pod becomes Current
  berth retry shop          # every pod of the application shop`,
	})
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for the result, and fail unless the pod becomes Current")
	return cmd
}

// retryPod requests a retry, and returns the description of its effect. If wait is set, that includes the update's result.
func retryPod(cmd *cobra.Command, client control.Client, name pod.Name, wait bool) (string, error) {
	ctx := cmd.Context()
	result, err := client.Retry(ctx, name)
	if err != nil {
		return "", err
	}
	if result.CanceledRollback {
		cmdutil.PrintWarnings(cmd, fmt.Sprintf("this canceled the rollback of %s that was in progress", name))
	}
	if wait && (result.Outcome != control.RetryNotNeeded || result.Update != pod.UpdateCurrent) {
		return "is Current", cmdutil.WaitAcrossAgentRestart(cmd, func() error { return client.WaitForUpdate(ctx, name) })
	}
	switch result.Outcome {
	case control.RetryNotNeeded:
		description := fmt.Sprintf("has nothing to retry: it is %s", result.Update)
		if message, _, _ := strings.Cut(result.Message, "\n"); message != "" {
			description += " (" + message + ")"
		}
		return output.EscapeControlChars(description), nil
	case control.RetryDeferred:
		return fmt.Sprintf("is stopped; it will be retried after 'berth start %s'", name), nil
	default:
		return "is being retried", nil
	}
}
