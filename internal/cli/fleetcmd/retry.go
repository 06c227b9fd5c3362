package fleetcmd

import (
	"github.com/spf13/cobra"

	"berth/internal/fleet"
)

// ExtendRetryCommand adds the fleet flags to cmd, the local retry command, and returns cmd. If any of those flags is set, the
// command acts on the selected nodes instead of this VM.
func ExtendRetryCommand(cmd *cobra.Command) *cobra.Command {
	cmd.Long += `

With a fleet selector, retry on one node and then on the others in batches, and
wait for each result. The first failure stops the command.`
	cmd.Example += `
  berth retry web --label role=web --max-unavailable 10%`
	return addTokenRollout(cmd, fleet.NewRetryTarget)
}
