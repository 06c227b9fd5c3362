package fleetcmd

import (
	"github.com/spf13/cobra"

	"berth/internal/fleet"
	"berth/internal/pod"
)

// ExtendRollbackCommand adds the fleet flags to cmd, the local rollback command, and returns cmd. If any of those flags is set,
// the command acts on the selected nodes instead of this VM.
func ExtendRollbackCommand(cmd *cobra.Command) *cobra.Command {
	cmd.Long += `

With a fleet selector, roll back one node and then the others in batches. The
first failure stops the command. Each node uses its own history, so N can be a
different revision on each. Without --to, a node that is already RolledBack is
unchanged. The manifest keys do not change, so new VMs are not rolled back.`
	cmd.Example += `
  berth rollback web --group web --region europe-west1 --dry-run`
	return addTokenRollout(cmd, func(name pod.Name, token string) fleet.Target {
		number, _ := cmd.Flags().GetInt("to") // the local command defines and validates it
		return fleet.NewRollbackTarget(name, token, number)
	})
}
