// Package fleetcmd implements the commands that act on other machines through Compute Engine metadata or Consul: apply,
// delete, rollout, and the fleet mode of status, retry and rollback.
package fleetcmd

import (
	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
)

const rerunHint = "Run the command again to resume."

// NewApplyCommand returns the apply command.
func NewApplyCommand() *cobra.Command {
	var deployer Deployer
	cmd := &cobra.Command{
		Use:     "apply FILE",
		GroupID: cmdutil.GroupFleet,
		Short:   "Deploy a manifest to a VM and wait for the result",
		Long: `Validate a manifest, pin its image tags to digests, set its key, and wait until
the new revision is proven. If the VM rejects the manifest or rolls it back, print
the reason and exit with code 1. Applying that manifest again retries it. A tag
that berth/auto-update follows is not pinned. If FILE is -, read standard input.

A Compose file is deployed as one application, with its override file, .env and
the other files that it refers to. Values from .env, env_file and secrets go to
Secret Manager. FILE may also be the directory of a Compose project.`,
		Example: `  berth apply web.yaml --instance web-1
  berth apply web.yaml --node rack4-12 --undo
  berth apply compose.yaml --instance shop-1 --sign deploys@example.com
  berth apply compose.yaml --output shop.value`,
		Args: deployer.project.AcceptFiles(1),
		RunE: deployer.deployFile,
	}
	deployer.rollout.addNameFlags(cmd)
	deployer.rollout.addCommonFlags(cmd)
	deployer.rollout.addUndoFlag(cmd)
	deployer.addFileFlags(cmd)
	cmd.Flags().StringVar(&deployer.outputPath, "output", "", "store the secrets, and write the key's value to `FILE`, not to a node")
	for _, flag := range []string{"instance", "node", "dry-run", "undo"} {
		cmd.MarkFlagsMutuallyExclusive("output", flag)
	}
	return cmd
}
