package podcmd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/pod"
)

// NewWaitCommand returns the wait command.
func NewWaitCommand() *cobra.Command {
	var (
		agent   cmdutil.LocalAgent
		timeout time.Duration
	)
	cmd := agent.ConfigureCommand(&cobra.Command{
		Use:   "wait POD|APPLICATION",
		Short: "Wait for a job to complete and exit with its exit code",
		Long: `Wait until a pod has completed and its logs and status have been delivered, then
print its exit code and exit with it. An application has completed when all its
pods except CronJobs have succeeded, or when one has failed. If the agent or the
pod does not exist yet, wait for it.

The exit code is 124 if the pod has not completed within the timeout, and 125 if
this command fails. If only the delivery fails or times out, the command prints
a warning and exits with the pod's exit code.`,
		Example: `  berth wait backup; poweroff
  berth wait --timeout 1h migrate && echo migrated
  berth wait nightly    # every pod of the application nightly`,
		Args:              cmdutil.PodArgs(1, 1),
		ValidArgsFunction: agent.CompleteSubjects(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return waitForPod(cmd, &agent, pod.Name(args[0]), timeout)
		},
	})
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "maximum time to wait (default no limit)")
	return cmd
}

func waitForPod(cmd *cobra.Command, agent *cmdutil.LocalAgent, name pod.Name, timeout time.Duration) error {
	if timeout < 0 {
		return cmdutil.NewUsageError(fmt.Errorf("--timeout must not be negative, got %v", timeout))
	}
	ctx := cmd.Context()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	if err := agent.SkipStartupScriptWait(); err != nil {
		return cmdutil.NewInternalError(err)
	}
	noun := "pod"
	report := agent.TryGetReport(ctx)
	switch subject := cmdutil.ResolveSubject(report.Pods, name); {
	case report.Time.IsZero() && len(report.Pods) == 0:
		cmd.PrintErrln(cmdutil.WaitingForAgentMessage)
	case len(subject.Pods) == 0:
		cmd.PrintErrf("Waiting for pod %s to appear.\n", name)
	case subject.IsApplication:
		noun = "application"
		cmd.PrintErrf("Waiting for every pod of application %s to complete.\n", subject.Name)
	}

	exitCode, waitedPods, err := waitForCompletion(ctx, agent.Client(), name)
	if errors.Is(err, context.DeadlineExceeded) {
		return cmdutil.NewExitError(cmdutil.ExitTimeout, fmt.Errorf("%s %s did not complete within %v", noun, name, timeout))
	} else if err != nil {
		return cmdutil.NewInternalError(err)
	}
	if err := flushPods(ctx, agent.Client(), waitedPods); err != nil {
		if errors.Is(err, context.Canceled) {
			return cmdutil.NewInternalError(err)
		}
		cmd.PrintErrf("Warning: %s %s has completed, but its logs or status may not have been delivered: %v\n", noun, name, err)
	}
	fmt.Fprintln(cmd.OutOrStdout(), exitCode)
	// Unix truncates an exit code to 8 bits, so a multiple of 256 would be reported as success.
	if exitCode != 0 && exitCode&math.MaxUint8 == 0 {
		exitCode = cmdutil.ExitFailure
	}
	return cmdutil.NewExitError(exitCode, nil)
}
