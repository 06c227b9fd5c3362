package fleetcmd

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/fleet"
	"berth/internal/pod"
)

// tokenFlag is the value of --token, or 0 to generate a token.
type tokenFlag uint64

func (f *tokenFlag) addFlag(cmd *cobra.Command, operation string) {
	cmd.Flags().Uint64Var((*uint64)(f), "token", 0, "resume the "+operation+" with this token `NUMBER`")
}

// runRollout applies the result of newTarget, for the flag's token or a new one, to the selected nodes.
func (f tokenFlag) runRollout(cmd *cobra.Command, rollout *rolloutFlags, newTarget func(token string) fleet.Target) error {
	if err := rollout.validateFlags(cmd); err != nil {
		return err
	}
	token := strconv.FormatUint(cmp.Or(uint64(f), generateToken()), 10)
	target := newTarget(token)
	buildTarget := func(_ fleet.Backend, nodes []fleet.Node) (fleet.Target, error) {
		switch {
		case !isApplication(nodes, target.Pod()):
			return target, nil
		case cmd.Flags().Changed("to"):
			return target, cmdutil.NewUsageError(fmt.Errorf("each pod of application %s has its own history, so --to needs a pod", target.Pod()))
		}
		return target.ForApplication(), nil
	}
	return rollout.runRollout(cmd, string(target.Pod()), buildTarget, fmt.Sprintf("Add --token %s to resume.", token))
}

// generateToken returns the current Unix time in milliseconds.
func generateToken() uint64 { return uint64(time.Now().UnixMilli()) }

// addTokenRollout makes cmd run a rollout of newTarget for each of its pod arguments if a fleet flag is set, and returns cmd.
func addTokenRollout(cmd *cobra.Command, newTarget func(name pod.Name, token string) fleet.Target) *cobra.Command {
	var (
		rollout rolloutFlags
		token   tokenFlag
	)
	rollout.addSelectorFlags(cmd)
	rollout.addCommonFlags(cmd)
	rollout.addMaxUnavailableFlag(cmd)
	token.addFlag(cmd, "fleet "+cmd.Name())
	runLocal := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !hasFleetFlag(cmd, "timeout", "dry-run", "max-unavailable", "token") {
			return runLocal(cmd, args)
		}
		if cmd.Flags().Changed("state-dir") {
			return cmdutil.NewUsageError(errors.New("--state-dir applies only to this VM, not to a fleet"))
		}
		for _, name := range args {
			if err := token.runRollout(cmd, &rollout, func(token string) fleet.Target { return newTarget(pod.Name(name), token) }); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}
