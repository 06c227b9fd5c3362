package gce

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"

	"berth/internal/fleet"
	"berth/internal/pod"
)

// maxConcurrentReads limits the parallel requests of ListNodes.
const maxConcurrentReads = 16

// Backend is a fleet.Backend whose nodes are VMs and whose keys are instance metadata.
type Backend interface {
	fleet.Backend
	// GetListWarnings returns the ways in which the result of the last ListNodes may be incomplete.
	GetListWarnings() []string
	// CheckPlan validates a plan that was built from the last ListNodes, and writes nothing. It returns an error if the
	// plan cannot succeed, and warnings if its changes may later be reverted.
	CheckPlan(ctx context.Context, plan fleet.Plan) (warnings []string, err error)
	// ListSecretReaders returns the service accounts of the VMs of the last ListNodes, or an error if one cannot read secrets.
	ListSecretReaders() ([]string, error)
}

// NewBackend returns a Backend for the VMs that match selector, which must be valid. If selector names a managed
// instance group, the result also implements fleet.Group.
func (c *Client) NewBackend(selector Selector) Backend {
	if selector.Group != "" {
		return c.newGroupBackend(selector)
	}
	return c.newInstanceBackend(selector)
}

func (c *Client) newInstanceBackend(selector Selector) *instanceBackend {
	backend := &instanceBackend{Client: c}
	backend.visitInstances = func(ctx context.Context, visit func(*compute.Instance)) (err error) {
		if len(selector.Labels) == 0 {
			return c.visitNamedInstances(ctx, selector, visit)
		}
		backend.listWarnings, err = c.visitLabeledInstances(ctx, selector, visit)
		return err
	}
	return backend
}

type instanceBackend struct {
	*Client
	// visitInstances calls visit for each selected VM, possibly concurrently.
	visitInstances func(ctx context.Context, visit func(*compute.Instance)) error
	// vms is the result of the last loadVMs, by node name. vmsMu is needed only in ReadReport, the one method that may be
	// called during ListNodes.
	vms          map[string]*vm
	vmsMu        sync.Mutex
	listWarnings []string
}

func (b *instanceBackend) GetListWarnings() []string { return b.listWarnings }

// findVM returns nil if node was not in the last ListNodes.
func (b *instanceBackend) findVM(node string) *vm {
	b.vmsMu.Lock()
	defer b.vmsMu.Unlock()
	return b.vms[node]
}

type vm struct {
	zone, name string
	node       fleet.Node
	// metadata has all of the instance's keys.
	metadata        map[string]string
	machine         Machine
	guestAttributes guestAttributesState
	inManagedGroup  bool
	// hasCloudPlatformScope is set if the VM's token is valid for Secret Manager.
	hasCloudPlatformScope bool
}

func (b *instanceBackend) Source() pod.Source { return pod.SourceInstance }

func (b *instanceBackend) ListNodes(ctx context.Context) ([]fleet.Node, error) {
	vms, err := b.loadVMs(ctx)
	if err != nil {
		return nil, err
	}
	if err := forEachConcurrently(ctx, vms, b.loadReport); err != nil {
		return nil, err
	}
	nodes := make([]fleet.Node, len(vms))
	for i, v := range vms {
		nodes[i] = v.node
	}
	return nodes, nil
}

// loadVMs replaces b.vms, and returns them sorted by node name. It does not read their reports.
func (b *instanceBackend) loadVMs(ctx context.Context) ([]*vm, error) {
	var mu sync.Mutex
	var vms []*vm
	interner := fleet.StringInterner{}
	countByName := map[string]int{}
	err := b.visitInstances(ctx, func(instance *compute.Instance) {
		mu.Lock()
		defer mu.Unlock()
		vms = append(vms, newVM(instance, interner))
		countByName[instance.Name]++
	})
	if err != nil {
		return nil, err
	}
	if err := b.loadGuestAttributesStates(ctx, vms); err != nil {
		return nil, err
	}

	b.vmsMu.Lock()
	defer b.vmsMu.Unlock()
	b.vms = make(map[string]*vm, len(vms))
	for _, v := range vms {
		if countByName[v.name] > 1 {
			v.node.Name = v.zone + "/" + v.name
		}
		b.vms[v.node.Name] = v
	}
	slices.SortFunc(vms, func(a, b *vm) int { return cmp.Compare(a.node.Name, b.node.Name) })
	return vms, nil
}

func newVM(instance *compute.Instance, interner fleet.StringInterner) *vm {
	v := &vm{
		zone: path.Base(instance.Zone), name: instance.Name, node: fleet.Node{Name: instance.Name, Keys: map[string]string{}},
		metadata: map[string]string{}, machine: newMachine(instance.Disks, instance.ServiceAccounts),
	}
	// A VM that is starting counts as running, because it will report a result.
	if !slices.Contains([]string{"RUNNING", "PROVISIONING", "STAGING"}, instance.Status) {
		v.node.StoppedState = instance.Status
	}
	for key, value := range iterateMetadata(instance.Metadata) {
		v.metadata[key] = interner.Intern(value)
		if pod.ClassifyKey(key).Kind != pod.KeyKindUnknown {
			v.node.Keys[key] = v.metadata[key]
		}
	}
	v.inManagedGroup = strings.Contains(v.metadata[keyCreatedBy], "/instanceGroupManagers/")
	v.hasCloudPlatformScope = hasCloudPlatformScope(instance.ServiceAccounts)
	v.guestAttributes = getInstanceGuestAttributesState(instance)
	return v
}

func (b *instanceBackend) CheckPlan(_ context.Context, plan fleet.Plan) (warnings []string, err error) {
	target := plan.Target
	for _, step := range plan.Steps {
		v := b.vms[step.Node.Name]
		if step.Action == fleet.ActionNone {
			continue
		}
		if err := v.checkCanReport(); err != nil {
			return nil, err
		}
		if err := validateMetadata(v.metadata, plan.BuildEdit(step).GetValues()); err != nil {
			return nil, fmt.Errorf("instance %s: %w", v.name, err)
		}
		if v.inManagedGroup && target.Kind() == fleet.KindRollback && warnings == nil {
			warnings = []string{fmt.Sprintf("instance %s is in a managed group, whose new and recreated VMs run the group's manifest "+
				"and are not rolled back", v.name)}
		}
		if v.inManagedGroup && target.AppliesToNewInstances() && warnings == nil {
			warnings = []string{fmt.Sprintf("instance %s is in a managed group, which reverts this change when it replaces the VM; "+
				"use berth rollout or delete with --group", v.name)}
		}
	}
	return warnings, nil
}

// forEachConcurrently calls process for each input and returns the first error, which cancels the context of the other calls.
func forEachConcurrently[T any](ctx context.Context, inputs []T, process func(context.Context, T) error) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(maxConcurrentReads)
	for _, input := range inputs {
		tasks.Go(func() error { return process(ctx, input) })
	}
	return tasks.Wait()
}
