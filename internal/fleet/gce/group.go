package gce

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"google.golang.org/api/compute/v1"

	"berth/internal/fleet"
)

// refreshBatchSize is the number of instances per applyUpdatesToInstances request.
const refreshBatchSize = 500

// groupBackend implements fleet.Group for a managed instance group. It writes to each member directly, because the group's
// updater cannot read pod status. The all-instances configuration is set afterwards, for VMs that are created later.
type groupBackend struct {
	*instanceBackend
	// Exactly one of zone and region is set, after locateGroup.
	name, zone, region string
	selector           Selector
	// membersByName is the result of the last visitMembers, by VM name.
	membersByName map[string]*compute.ManagedInstance
}

func (c *Client) newGroupBackend(selector Selector) *groupBackend {
	group := &groupBackend{name: selector.Group, zone: selector.Zone, region: selector.Region, selector: selector}
	group.instanceBackend = &instanceBackend{Client: c, visitInstances: group.visitMembers}
	return group
}

// locateGroup looks for a group that has no location in the default zone, and then in the default region.
func (g *groupBackend) locateGroup(ctx context.Context) error {
	if g.zone+g.region != "" {
		return nil
	}
	if g.selector.DefaultZone != "" {
		g.zone = g.selector.DefaultZone
		if _, err := g.getManager(ctx); !hasStatusCode(err, http.StatusNotFound) {
			return err
		}
		g.zone = ""
	}
	g.region = cmp.Or(g.selector.DefaultRegion, getZoneRegion(g.selector.DefaultZone))
	_, err := g.getManager(ctx)
	if hasStatusCode(err, http.StatusNotFound) {
		return fmt.Errorf("group %s is not in gcloud's zone or in region %s of project %s: set --zone or --region", g.name, g.region, g.project)
	}
	return err
}

func (g *groupBackend) visitMembers(ctx context.Context, visit func(*compute.Instance)) error {
	if err := g.locateGroup(ctx); err != nil {
		return err
	}
	listed, err := collectPages(ctx, g.listMembersPage)
	if err != nil {
		return fmt.Errorf("list group %s: %w", g.name, err)
	}
	listed = slices.DeleteFunc(listed, func(m *compute.ManagedInstance) bool {
		return m.Instance == "" || m.CurrentAction == "DELETING" || m.CurrentAction == "ABANDONING"
	})
	g.membersByName = map[string]*compute.ManagedInstance{}
	for _, member := range listed {
		g.membersByName[getResourceName(member.Instance, "instances")] = member
	}
	return forEachConcurrently(ctx, listed, func(ctx context.Context, member *compute.ManagedInstance) error {
		instance, err := g.getInstance(ctx, getResourceName(member.Instance, "zones"), getResourceName(member.Instance, "instances"))
		if hasStatusCode(err, http.StatusNotFound) {
			return nil // the group lists a member before its VM is created
		}
		if err != nil {
			return err
		}
		visit(instance)
		return nil
	})
}

// getResourceName returns the path segment of url that follows collection, such as the zone after "zones".
func getResourceName(url, collection string) string {
	parts := strings.Split(url, "/")
	for i := len(parts) - 2; i >= 0; i -= 2 {
		if parts[i] == collection {
			return parts[i+1]
		}
	}
	return ""
}

func (g *groupBackend) CheckPlan(ctx context.Context, plan fleet.Plan) (warnings []string, err error) {
	target := plan.Target
	if _, err := g.instanceBackend.CheckPlan(ctx, plan); err != nil || target.Kind() == fleet.KindRestart {
		return nil, err
	}
	config, err := g.loadConfig(ctx)
	if err != nil {
		return nil, err
	}
	if !target.AppliesToNewInstances() {
		return g.describeNewMembers(config, plan), nil
	}
	change := metadataChange{target.Key(): target.Value()}
	return g.checkChange(ctx, config, change, func(map[string]string) (metadataChange, error) { return change, nil })
}

func (g *groupBackend) formatLocationFlag() string {
	if g.zone != "" {
		return "--zone " + g.zone
	}
	return "--region " + g.region
}

func (g *groupBackend) SetGroupMetadata(ctx context.Context, key string, value fleet.Value) error {
	return g.changeGroupMetadata(ctx, func(*groupConfig) (metadataChange, error) { return metadataChange{key: value}, nil })
}

// changeGroupMetadata applies the result of computeChange to the all-instances configuration. It checks the update policy again,
// and the patch has the fingerprint of that read.
func (g *groupBackend) changeGroupMetadata(ctx context.Context, computeChange func(*groupConfig) (metadataChange, error)) error {
	err := retryOnConflict(ctx, func() (string, error) {
		config, err := g.loadConfig(ctx)
		if err != nil {
			return "", err
		}
		change, err := computeChange(config)
		if err != nil || !config.isChangedBy(change) {
			return "", err
		}
		if err := g.checkUpdatePolicy(config); err != nil {
			return "", err
		}
		// In a JSON merge patch, omitted keys are preserved and null deletes a key.
		patch := &compute.InstancePropertiesPatch{Metadata: change.applyTo(nil), ForceSendFields: []string{"Metadata"}}
		for key, value := range change {
			if !value.IsSet {
				patch.NullFields = append(patch.NullFields, "Metadata."+key)
			}
		}
		return config.manager.Fingerprint, g.patchManager(ctx, &compute.InstanceGroupManager{
			Fingerprint:        config.manager.Fingerprint,
			AllInstancesConfig: &compute.InstanceGroupManagerAllInstancesConfig{Properties: patch},
		})
	})
	if err != nil {
		return fmt.Errorf("change the all-instances configuration of group %s: %w", g.name, err)
	}
	return nil
}

// ApplyGroupConfig refreshes nodes without restarting them. It skips each member in which a refresh would change anything else:
// one with an older template, a pending per-instance configuration, or a key that differs from the group's.
func (g *groupBackend) ApplyGroupConfig(ctx context.Context, nodes []string) error {
	config, err := g.loadConfig(ctx)
	if err != nil || config.updatesOnRepair() {
		return err
	}
	// The members are read again, because the caller may have changed them since it listed them.
	vms := make([]*vm, len(nodes))
	for i, node := range nodes {
		vms[i] = g.vms[node]
	}
	var mu sync.Mutex
	var urls []string
	err = forEachConcurrently(ctx, vms, func(ctx context.Context, v *vm) error {
		instance, err := g.getInstance(ctx, v.zone, v.name)
		if hasStatusCode(err, http.StatusNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		member := g.membersByName[v.name]
		if config.findRefreshObstacle(member, maps.Collect(iterateMetadata(instance.Metadata)), nil) == "" {
			mu.Lock()
			defer mu.Unlock()
			urls = append(urls, member.Instance)
		}
		return nil
	})
	for batch := range slices.Chunk(urls, refreshBatchSize) {
		if err == nil {
			err = g.refreshInstances(ctx, batch)
		}
	}
	if err != nil {
		return fmt.Errorf("apply the all-instances configuration to the members of group %s: %w", g.name, err)
	}
	return nil
}
