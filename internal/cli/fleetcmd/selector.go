package fleetcmd

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"berth/internal/api/consulkv"
	"berth/internal/cli/cmdutil"
	"berth/internal/fleet"
	"berth/internal/fleet/consul"
	"berth/internal/fleet/gce"
	"berth/internal/pod"
)

// nodeSelector contains the flags that select Compute Engine instances or Consul nodes.
type nodeSelector struct {
	InstanceFlags

	allConsulNodes bool
	consulNodes    []string
	consulAddress  string
}

// addNameFlags adds the flags that select nodes by name.
func (s *nodeSelector) addNameFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	s.InstanceFlags.addNameFlags(cmd)
	flags.StringSliceVar(&s.consulNodes, "node", nil, "select the Consul node with this `NAME`; may be repeated")
	flags.StringVar(&s.consulAddress, "consul-address", "", "Consul's `ADDRESS` (default: CONSUL_HTTP_ADDR, or 127.0.0.1:8500)")
}

// addSelectorFlags adds all selector flags.
func (s *nodeSelector) addSelectorFlags(cmd *cobra.Command) {
	s.addNameFlags(cmd)
	s.addFleetFlags(cmd)
	cmd.Flags().BoolVar(&s.allConsulNodes, "consul", false, "select the Consul nodes that already have the pod")
}

func (s *nodeSelector) usesConsul() bool { return s.allConsulNodes || len(s.consulNodes) > 0 }

// validateSelector checks that the flags use exactly one selection method, and only options that apply to it.
func (s *nodeSelector) validateSelector(cmd *cobra.Command) error {
	methodCount := s.CountMethods()
	if s.usesConsul() {
		methodCount++
	}
	switch {
	case methodCount != 1 && cmd.Flags().Lookup("group") == nil:
		return errors.New("choose the nodes with either --instance or --node")
	case methodCount != 1 && cmd.Flags().Lookup("instance-label") != nil:
		return errors.New("choose the nodes with one of --instance, --instance-label, --group, --node and --consul")
	case methodCount != 1:
		return errors.New("choose the nodes with one of --instance, --label, --group, --node and --consul")
	case s.usesConsul() && s.Project+s.Selector.Zone+s.Selector.Region != "":
		return errors.New("--project, --zone and --region do not apply to Consul nodes")
	case !s.usesConsul() && s.consulAddress != "":
		return errors.New("--consul-address needs --node or --consul")
	case cmd.Flags().Changed("node") && len(s.consulNodes) == 0:
		// An unset shell variable must not extend the selection to every node.
		return errors.New("--node is empty")
	case s.usesConsul():
		return nil
	}
	return s.ResolveSelector(cmd)
}

// openBackend connects to Consul or to the Compute API. subject is a manifest's key, the name of a pod or an
// application, or empty if the caller only reads.
func (s *nodeSelector) openBackend(ctx context.Context, subject string) (fleet.Backend, error) {
	if s.usesConsul() {
		backend, err := consul.NewBackend(ctx, consulkv.Config{Address: s.consulAddress}, consulkv.IDFromKey(subject), s.consulNodes)
		if err == nil && pod.ClassifyKey(subject).Kind == pod.KeyKindUnknown {
			err = backend.ResolveApplication(ctx)
		}
		return backend, err
	}
	client, err := gce.Connect(ctx, s.Project)
	if err != nil {
		return nil, err
	}
	return client.NewBackend(s.Selector), nil
}

// listNodes returns the selected nodes. An empty result is an error except for a managed instance group, because a change
// to a group that is scaled to zero still applies to its future VMs.
func listNodes(ctx context.Context, cmd *cobra.Command, backend fleet.Backend) ([]fleet.Node, error) {
	nodes, err := backend.ListNodes(ctx)
	if gceBackend, ok := backend.(gce.Backend); ok && err == nil {
		cmdutil.PrintWarnings(cmd, gceBackend.GetListWarnings()...)
	}
	if _, isGroup := backend.(fleet.Group); err == nil && len(nodes) == 0 && !isGroup {
		return nil, errors.New("no instance has those labels")
	}
	return nodes, err
}

// isApplication reports whether name is that of an application on any of nodes.
func isApplication(nodes []fleet.Node, name pod.Name) bool {
	return slices.ContainsFunc(nodes, func(node fleet.Node) bool { return node.HasApplication(name) })
}

// hasFleetFlag reports whether the user has set a flag of addSelectorFlags or one of otherFlags.
func hasFleetFlag(cmd *cobra.Command, otherFlags ...string) bool {
	selectorFlags := []string{"instance", "label", "group", "node", "consul", "zone", "region", "project", "consul-address"}
	return slices.ContainsFunc(slices.Concat(selectorFlags, otherFlags), cmd.Flags().Changed)
}
