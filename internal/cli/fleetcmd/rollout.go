package fleetcmd

import (
	"errors"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/fleet"
	"berth/internal/pod"
)

// NewRolloutCommand returns the rollout command.
func NewRolloutCommand() *cobra.Command {
	var (
		deployer Deployer
		restart  bool
		token    tokenFlag
	)
	rollout := &deployer.rollout
	cmd := &cobra.Command{
		Use:     "rollout {FILE | --restart POD}",
		GroupID: cmdutil.GroupFleet,
		Short:   "Deploy a manifest or restart a pod across a fleet",
		Long: `Update one node, the canary, and then the other nodes in batches, least healthy
first. A node is done when its new revision is proven. The first failure stops
the rollout, even that of a node that was done. A node that has rolled the same
manifest back retries it. FILE is read as in 'berth apply', and POD may be an
application, whose result is its first failure.

A rollout can be interrupted safely. Run the same command to resume it.`,
		Example: `  berth rollout web.yaml --label role=web --max-unavailable 10% --undo
  berth rollout web.yaml --group web --region europe-west1 --dry-run
  berth rollout web.yaml --consul
  berth rollout --restart web --label role=web`,
		Args: func(cmd *cobra.Command, args []string) error {
			if restart {
				return cmdutil.PodArgs(1, 1)(cmd, args)
			}
			return deployer.project.AcceptFiles(1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if restart {
				return token.runRollout(cmd, rollout, func(token string) fleet.Target { return fleet.NewRestartTarget(pod.Name(args[0]), token) })
			}
			if cmd.Flags().Changed("token") {
				return cmdutil.NewUsageError(errors.New("--token needs --restart"))
			}
			return deployer.deployFile(cmd, args)
		},
	}
	rollout.addSelectorFlags(cmd)
	rollout.AddPermissionCheckFlag(cmd)
	rollout.addCommonFlags(cmd)
	rollout.addMaxUnavailableFlag(cmd)
	rollout.addUndoFlag(cmd)
	deployer.addFileFlags(cmd)
	cmd.Flags().BoolVar(&restart, "restart", false, "restart POD, which resolves its secrets and unpinned image tags again")
	token.addFlag(cmd, "restart")
	for _, flag := range append(cmdutil.ListProjectFlagNames(), "undo", "key", "no-pin", "sign") {
		cmd.MarkFlagsMutuallyExclusive("restart", flag)
	}
	return cmd
}
