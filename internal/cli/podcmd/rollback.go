package podcmd

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/pod"
)

// NewRollbackCommand returns the rollback command.
func NewRollbackCommand() *cobra.Command {
	var (
		agent  cmdutil.LocalAgent
		number int
	)
	cmd := agent.ConfigureCommand(&cobra.Command{
		Use:   "rollback POD|APPLICATION",
		Short: "Return a pod or an application to an earlier revision",
		Long: `Deploy the previous proven revision of a pod, or revision N of 'berth history',
with the image digests that it ran, and wait until it is proven. Its manifest is
checked against the present keyring and deploy policy. Volumes keep their data.
For an application, roll back the pods that its last change updated, and leave
the others running.

A pod then stays RolledBack, also across reboots, until 'berth retry' or a new
manifest. Interrupting this command does not cancel the rollback.`,
		Example: `  berth rollback web
  berth rollback web --to 3
  berth rollback shop    # the last change of the application shop`,
		Args:              cobra.MatchAll(cmdutil.PodArgs(1, 1), cmdutil.ValidateRevisionFlag("to")),
		ValidArgsFunction: agent.CompleteSubjects(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := agent.SkipStartupScriptWait(); err != nil {
				return err
			}
			subject, err := agent.GetSubject(cmd.Context(), pod.Name(args[0]))
			if err != nil {
				return addRequestContext(err, cmd.Name(), args[0])
			}
			return rollBackSubject(cmd, agent.Client(), subject, number)
		},
	})
	agent.AddRevisionFlag(cmd, &number, "to", "the revision number `N` (default: the previous proven revision)")
	return cmd
}

func rollBackSubject(cmd *cobra.Command, client control.Client, subject cmdutil.Subject, number int) (err error) {
	names := []pod.Name{subject.Name}
	if subject.IsApplication && number != 0 {
		return cmdutil.NewUsageError(fmt.Errorf("each pod of application %s has its own revision numbers: use --to with a pod, such as %s",
			subject.Name, subject.Pods[0].Name))
	} else if subject.IsApplication {
		if names, err = selectRollbackPods(cmd, client, subject); err != nil {
			return err
		}
	}
	// Every rollback is requested before the first wait, so that an interrupt omits no pod.
	results, requestErr := requestRollbacks(cmd, client, names, number)
	for i, result := range results {
		waitForResult := func() error { return client.WaitForRollback(cmd.Context(), names[i], result.RevisionID) }
		if err := cmdutil.WaitAcrossAgentRestart(cmd, waitForResult); err != nil {
			if i+1 < len(results) { // A later pod may depend on this one, and would never have a result.
				cmd.PrintErrf("Not waiting for the other pods; see 'berth status %s'.\n", subject.Name)
			}
			return errors.Join(addRequestContext(err, cmd.Name(), string(names[i])), requestErr)
		}
		if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s rolled back to revision %d\n", names[i], result.Entry.Number); err != nil {
			return err
		}
	}
	if len(results) > 0 {
		cmd.PrintErrf("It stays there until 'berth retry %s' or a new manifest.\n", subject.Name)
	}
	return requestErr
}

// requestRollbacks returns the results for the names that precede the first one whose request fails.
func requestRollbacks(cmd *cobra.Command, client control.Client, names []pod.Name, number int) ([]control.RollbackResult, error) {
	var results []control.RollbackResult
	for i, name := range names {
		result, err := client.Rollback(cmd.Context(), name, number)
		if err != nil {
			err = addRequestContext(err, cmd.Name(), string(name))
			for _, skipped := range names[i+1:] {
				err = errors.Join(err, fmt.Errorf("pod %s: skipped because of %s", skipped, name))
			}
			return results, err
		}
		results = append(results, result)
		cmdutil.PrintWarnings(cmd, result.Warnings...)
		cmd.PrintErrf("Rolling %s back to revision %d; waiting until it is proven.\n", name, result.Entry.Number)
	}
	return results, nil
}

// selectRollbackPods returns the pods that the last change of application updated and that have an earlier revision, in
// dependency order. It says which other pods of that change stay as they are.
func selectRollbackPods(cmd *cobra.Command, client control.Client, application cmdutil.Subject) ([]pod.Name, error) {
	var names []pod.Name
	for _, status := range pod.SelectLastChanged(application.Pods) {
		entries, err := client.ListHistory(cmd.Context(), status.Name)
		if err != nil {
			return nil, addRequestContext(err, cmd.Name(), string(status.Name))
		}
		hasEarlierRevision := slices.ContainsFunc(entries, func(entry pod.HistoryEntry) bool {
			return entry.Number < status.RevisionNumber && (entry.Result == pod.ResultProven || entry.Result == pod.ResultSucceeded)
		})
		switch {
		case status.Strategy == nil:
			cmd.PrintErrf("%s stays as it is: a job is never rolled back.\n", status.Name)
		case !hasEarlierRevision:
			cmd.PrintErrf("%s stays as it is: it has no earlier proven revision.\n", status.Name)
		case status.NeedsExplicitRollback():
			return nil, fmt.Errorf("the latest manifest of application %s updated no pod, so nothing was rolled back\n"+
				"An earlier one updated %s, which allows no automatic rollback. To undo that, run 'berth rollback %[2]s'",
				application.Name, status.Name)
		case status.Phase == pod.PhaseStopped:
			return nil, fmt.Errorf("pod %s is stopped, so nothing was rolled back; run 'berth start %[1]s' first", status.Name)
		default:
			names = append(names, status.Name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("application %s has nothing to roll back\nNo pod runs an update from its last change.\n"+
			"'berth history %[1]s' lists the revisions for 'berth rollback POD --to N'", application.Name)
	}
	return names, nil
}
