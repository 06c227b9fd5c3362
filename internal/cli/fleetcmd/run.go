package fleetcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/cli/status"
	"berth/internal/fleet"
	"berth/internal/fleet/consul"
	"berth/internal/fleet/gce"
	"berth/internal/pod"
)

const defaultTimeoutHelp = " (default: computed from the manifest, about 11m)"

// rolloutFlags contains the flags that the fleet commands share.
type rolloutFlags struct {
	nodeSelector
	maxUnavailable intOrPercent
	// timeout is 0 to use computeNodeTimeout.
	timeout time.Duration
	undo    bool
	dryRun  bool
}

// addCommonFlags adds --timeout and --dry-run.
func (f *rolloutFlags) addCommonFlags(cmd *cobra.Command) {
	f.addTimeoutFlag(cmd)
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "print the plan without applying it")
}

// addTimeoutFlag also sets the default of maxUnavailable, for which not every command has a flag.
func (f *rolloutFlags) addTimeoutFlag(cmd *cobra.Command) {
	f.maxUnavailable = intOrPercent{value: 1}
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "maximum time to wait for each node's result"+defaultTimeoutHelp)
}

func (f *rolloutFlags) addMaxUnavailableFlag(cmd *cobra.Command) {
	cmd.Flags().Var(&f.maxUnavailable, "max-unavailable", "maximum number of nodes to update at once after the canary, such as 3 or 10%")
}

func (f *rolloutFlags) addUndoFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.undo, "undo", false, "on a failure, restore the previous manifest on the nodes that this command changed")
}

func (f *rolloutFlags) validateFlags(cmd *cobra.Command) error {
	if cmd.Flags().Changed("timeout") && f.timeout <= 0 {
		return cmdutil.NewUsageError(fmt.Errorf("--timeout must be positive, got %v", f.timeout))
	}
	if err := f.validateSelector(cmd); err != nil {
		return cmdutil.NewUsageError(err)
	}
	return nil
}

// targetBuilder returns the target of a rollout to nodes, which backend has listed.
type targetBuilder func(backend fleet.Backend, nodes []fleet.Node) (fleet.Target, error)

// runRollout applies the result of buildTarget to the selected nodes. subject is the argument of openBackend. resumeHint is
// printed if the rollout is interrupted.
func (f *rolloutFlags) runRollout(cmd *cobra.Command, subject string, buildTarget targetBuilder, resumeHint string) error {
	ctx := cmd.Context()
	backend, err := f.openBackend(ctx, subject)
	if err != nil {
		return err
	}
	if consulBackend, ok := backend.(*consul.Backend); ok && !f.dryRun {
		lockCtx, unlock, err := consulBackend.Lock(ctx, describeLockOwner())
		if err != nil {
			return err
		}
		defer unlock()
		ctx = lockCtx
	}
	plan, err := buildPlan(ctx, cmd, backend, buildTarget)
	if err != nil {
		return err
	}
	cmdutil.PrintWarnings(cmd, listPlanWarnings(plan, listPlanSpecs(plan))...)
	if f.dryRun {
		return printPlan(cmd.OutOrStdout(), backend, plan, f.maxUnavailable.resolveCount(len(plan.Steps)))
	}
	return f.executePlan(ctx, cmd, backend, plan, resumeHint)
}

// executePlan runs plan, and prints its progress and its result.
func (f *rolloutFlags) executePlan(
	ctx context.Context, cmd *cobra.Command, backend fleet.Backend, plan fleet.Plan, resumeHint string,
) error {
	target := plan.Target
	startedAt := time.Now()
	result, err := fleet.RunRollout(ctx, backend, plan, fleet.Options{
		MaxUnavailable: f.maxUnavailable.resolveCount(len(plan.Steps)),
		Timeout:        cmp.Or(f.timeout, computeNodeTimeout(listPlanSpecs(plan))),
		Undo:           f.undo,
		OnProgress:     startPlanProgress(cmd.ErrOrStderr(), plan).printEvent,
	})
	summary := summarizeResult(plan, result)
	switch {
	case err != nil:
		cmd.PrintErrf("Stopped: %s. %s\n", summary, resumeHint)
		return errors.Join(err, collectNodeFailures("", result))
	case len(result.Failures) > 0:
		if target.Kind() != fleet.KindDelete {
			printFailureLogs(cmd, backend, target.Hash(), startedAt, result.Failures)
		}
		return collectNodeFailures(fmt.Sprintf("could not %s: %s", target, summary), result)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", target, summary)
	if effect := describeEffect(plan, result); effect != "" {
		cmd.PrintErrln(effect)
	}
	return err
}

// describeLockOwner returns the text that identifies this process to another user who finds the Consul lock taken.
func describeLockOwner() string {
	username := "unknown user"
	if current, err := user.Current(); err == nil {
		username = current.Username
	}
	hostname, _ := os.Hostname() // The hostname is optional.
	return fmt.Sprintf("%s on %s, process %d, since %s", username, hostname, os.Getpid(), time.Now().UTC().Format(time.RFC3339))
}

// buildPlan lists the nodes, computes the plan for their target, and runs the backend's checks.
func buildPlan(ctx context.Context, cmd *cobra.Command, backend fleet.Backend, buildTarget targetBuilder) (fleet.Plan, error) {
	nodes, err := listNodes(ctx, cmd, backend)
	if err != nil {
		return fleet.Plan{}, err
	}
	target, err := buildTarget(backend, nodes)
	if err != nil {
		return fleet.Plan{}, err
	}
	plan := fleet.NewPlan(target, backend.Source(), nodes)
	if gceBackend, ok := backend.(gce.Backend); ok {
		warnings, err := gceBackend.CheckPlan(ctx, plan)
		if err != nil {
			return plan, err
		}
		cmdutil.PrintWarnings(cmd, warnings...)
	}
	needsPod := !target.AppliesToNewInstances()
	if needsPod && !slices.ContainsFunc(plan.Steps, func(step fleet.Step) bool { return step.State != fleet.StateNoPod }) {
		return plan, cmdutil.NewExitError(cmdutil.ExitPodNotFound, fmt.Errorf("none of the nodes has a pod %s", target.Pod()))
	}
	return plan, nil
}

// printPlan prints the output of --dry-run.
func printPlan(stdout io.Writer, backend fleet.Backend, plan fleet.Plan, maxUnavailable int) error {
	table := output.NewTable(output.DetectStyle(stdout), "NODE", "ACTION", "REVISION", "STATE")
	canaryPending := len(plan.FilterSteps(fleet.ActionUpdate)) > 1
	for _, step := range plan.Steps {
		action := step.Action.String()
		switch {
		case step.Action == fleet.ActionUpdate && canaryPending:
			action = "canary"
			canaryPending = false
		case step.Action == fleet.ActionUpdate && !plan.Target.Value().IsSet:
			action = "delete"
		case step.Retries && step.Node.Value(plan.Target.Key()) == plan.Target.Value():
			action = "retry"
		}
		podStatus, _ := plan.Target.FindStatus(step.Node.Report)
		revision := status.FormatHash(podStatus.RevisionHash)
		table.AddRow(output.NewCell(step.Node.Name), output.NewCell(action), revision, output.NewCell(step.State))
	}
	source := "the key " + plan.Target.Key()
	if backend.Source() == pod.SourceConsul {
		source = "Consul"
	}
	heading := fmt.Sprintf("Would %s through %s, %d at a time.\n", plan.Target, source, maxUnavailable)
	if _, isGroup := backend.(fleet.Group); isGroup && plan.Target.AppliesToNewInstances() {
		heading += "The change would also apply to the group's future VMs, after all current members are done.\n"
	}
	_, err := io.WriteString(stdout, heading+"\n"+table.Render())
	return err
}
