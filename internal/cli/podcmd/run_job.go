package podcmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/pod"
)

// NewRunJobCommand returns the run-job command.
func NewRunJobCommand() *cobra.Command {
	var (
		agent cmdutil.LocalAgent
		wait  bool
	)
	cmd := agent.ConfigureCommand(&cobra.Command{
		Use:   "run-job POD",
		Short: "Start a CronJob now",
		Long: `Start a run of a CronJob outside of its schedule, also if that is suspended, and
return when it has been launched. The run waits for the pod's dependencies, and
follows its concurrency policy. The scheduled times are unchanged.`,
		Example: `  berth run-job backup
  berth run-job backup --wait && echo saved`,
		Args:              cmdutil.PodArgs(1, 1),
		ValidArgsFunction: agent.CompleteSubjects(1),
		RunE:              func(cmd *cobra.Command, args []string) error { return runJob(cmd, &agent, pod.Name(args[0]), wait) },
	})
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for the run to end, and fail unless it succeeds")
	return cmd
}

func runJob(cmd *cobra.Command, agent *cmdutil.LocalAgent, name pod.Name, wait bool) error {
	if err := agent.SkipStartupScriptWait(); err != nil {
		return err
	}
	ctx, client := cmd.Context(), agent.Client()
	report, err := client.GetReport(ctx)
	if err != nil {
		return addRequestContext(err, cmd.Name(), string(name))
	}
	if subject := cmdutil.ResolveSubject(report.Pods, name); subject.IsApplication {
		return fmt.Errorf("%s is an application; name one of its CronJobs, which 'berth status %[1]s' lists", subject.Name)
	}
	warnOfStoppedDependencies(cmd, report, selectPods(report, []string{string(name)}))
	launched, err := client.RunJob(ctx, name)
	if err != nil {
		return addRequestContext(err, cmd.Name(), string(name))
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s started run %d\n", name, launched.Number)
	if !wait {
		return nil
	}
	var ended pod.JobRun
	err = cmdutil.WaitAcrossAgentRestart(cmd, func() (err error) {
		ended, err = client.WaitForJobRun(ctx, name, launched.Number)
		return err
	})
	if err != nil {
		return addRequestContext(err, cmd.Name(), string(name))
	}
	if ended.Result != pod.JobSucceeded {
		return fmt.Errorf("run %d of %s did not succeed: %s", ended.Number, name, output.EscapeControlChars(ended.Message))
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s finished run %d\n", name, ended.Number)
	return nil
}
