package fleetcmd

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/fleet"
	"berth/internal/pod"
)

// NewDeleteCommand returns the delete command.
func NewDeleteCommand() *cobra.Command {
	var (
		rollout rolloutFlags
		keyFlag string
	)
	cmd := &cobra.Command{
		Use:     "delete {POD | APPLICATION}",
		GroupID: cmdutil.GroupFleet,
		Short:   "Delete a pod's or an application's key from VMs, and wait",
		Example: `  berth delete web --instance web-1
  berth delete web --group web --region europe-west1 --max-unavailable 25%`,
		Args: cmdutil.PodArgs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := rollout.validateFlags(cmd); err != nil {
				return err
			}
			key, err := resolvePodKey(pod.Name(args[0]), keyFlag, rollout.usesConsul())
			if err != nil {
				return cmdutil.NewUsageError(err)
			}
			return rollout.runRollout(cmd, cmp.Or(keyFlag, args[0]), func(_ fleet.Backend, nodes []fleet.Node) (fleet.Target, error) {
				if keyFlag == "" && isApplication(nodes, pod.Name(args[0])) {
					key = pod.KeyApplicationPrefix + args[0]
				}
				return fleet.NewDeleteTarget(key), nil
			}, rerunHint)
		},
	}
	rollout.addSelectorFlags(cmd)
	rollout.AddPermissionCheckFlag(cmd)
	rollout.addCommonFlags(cmd)
	rollout.addMaxUnavailableFlag(cmd)
	cmd.Flags().StringVar(&keyFlag, "key", "",
		"the metadata `KEY` to delete, such as "+pod.KeyKonletDeclaration+" (default: that of the name)")
	return cmd
}

// resolvePodKey returns keyFlag or, if that is empty, the default key of the pod name. The key must declare that pod.
func resolvePodKey(name pod.Name, keyFlag string, usesConsul bool) (string, error) {
	defaultKey := pod.KeyPodPrefix + string(name)
	if name == pod.KonletPodName && !usesConsul {
		defaultKey = pod.KeyContainerDeclaration
	}
	key := cmp.Or(keyFlag, defaultKey)
	if application, ok := pod.ApplicationFromKey(key); ok && application == name {
		return key, nil
	}
	declaredName, isPodKey := pod.NameFromKey(key)
	if !isPodKey || declaredName != name || (usesConsul && !strings.HasPrefix(key, pod.KeyPodPrefix)) {
		return "", fmt.Errorf("the key %s does not declare pod %s", key, name)
	}
	return key, nil
}
