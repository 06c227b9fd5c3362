package gce

import (
	"cmp"
	"context"
	"path"

	"google.golang.org/api/compute/v1"
)

// The Compute API has separate services for zonal and regional groups. The methods in this file select the right one.

func (g *groupBackend) getRegion() string { return cmp.Or(g.region, getZoneRegion(g.zone)) }

func (g *groupBackend) getReadCost() quotaCost { return g.quotas.getReadCost(g.getRegion()) }

func (g *groupBackend) getManager(ctx context.Context) (*compute.InstanceGroupManager, error) {
	if g.zone != "" {
		return sendRequest(ctx, g.getReadCost(), g.api.InstanceGroupManagers.Get(g.project, g.zone, g.name))
	}
	return sendRequest(ctx, g.getReadCost(), g.api.RegionInstanceGroupManagers.Get(g.project, g.region, g.name))
}

// collectPages returns the items of all pages.
func collectPages[T any](ctx context.Context, listPage func(ctx context.Context, token string) ([]T, string, error)) ([]T, error) {
	var items []T
	pageToken := ""
	for {
		page, nextPageToken, err := listPage(ctx, pageToken)
		if err != nil {
			return nil, err
		}
		items = append(items, page...)
		if nextPageToken == "" {
			return items, nil
		}
		pageToken = nextPageToken
	}
}

func (g *groupBackend) listConfigsPage(ctx context.Context, token string) (configs []*compute.PerInstanceConfig, next string, err error) {
	if g.zone != "" {
		call := g.api.InstanceGroupManagers.ListPerInstanceConfigs(g.project, g.zone, g.name)
		page, err := sendRequest(ctx, g.getReadCost(), call.PageToken(token))
		if err != nil {
			return nil, "", err
		}
		return page.Items, page.NextPageToken, nil
	}
	call := g.api.RegionInstanceGroupManagers.ListPerInstanceConfigs(g.project, g.region, g.name)
	page, err := sendRequest(ctx, g.getReadCost(), call.PageToken(token))
	if err != nil {
		return nil, "", err
	}
	return page.Items, page.NextPageToken, nil
}

func (g *groupBackend) listMembersPage(ctx context.Context, token string) (members []*compute.ManagedInstance, next string, err error) {
	if g.zone != "" {
		call := g.api.InstanceGroupManagers.ListManagedInstances(g.project, g.zone, g.name)
		page, err := sendRequest(ctx, g.getReadCost(), call.PageToken(token))
		if err != nil {
			return nil, "", err
		}
		return page.ManagedInstances, page.NextPageToken, nil
	}
	call := g.api.RegionInstanceGroupManagers.ListManagedInstances(g.project, g.region, g.name)
	page, err := sendRequest(ctx, g.getReadCost(), call.PageToken(token))
	if err != nil {
		return nil, "", err
	}
	return page.ManagedInstances, page.NextPageToken, nil
}

func (g *groupBackend) patchManager(ctx context.Context, change *compute.InstanceGroupManager) error {
	if g.zone != "" {
		return g.runOperation(ctx, g.getRegion(), g.api.InstanceGroupManagers.Patch(g.project, g.zone, g.name, change))
	}
	return g.runOperation(ctx, g.getRegion(), g.api.RegionInstanceGroupManagers.Patch(g.project, g.region, g.name, change))
}

func (g *groupBackend) refreshInstances(ctx context.Context, instances []string) error {
	const action = "REFRESH"
	if g.zone != "" {
		return g.runOperation(ctx, g.getRegion(), g.api.InstanceGroupManagers.ApplyUpdatesToInstances(g.project, g.zone, g.name,
			&compute.InstanceGroupManagersApplyUpdatesRequest{Instances: instances, MostDisruptiveAllowedAction: action}))
	}
	return g.runOperation(ctx, g.getRegion(), g.api.RegionInstanceGroupManagers.ApplyUpdatesToInstances(g.project, g.region, g.name,
		&compute.RegionInstanceGroupManagersApplyUpdatesRequest{Instances: instances, MostDisruptiveAllowedAction: action}))
}

func (g *groupBackend) getTemplate(ctx context.Context, url string) (*compute.InstanceTemplate, error) {
	if region := getResourceName(url, "regions"); region != "" {
		return sendRequest(ctx, g.quotas.getReadCost(region), g.api.RegionInstanceTemplates.Get(g.project, region, path.Base(url)))
	}
	return sendRequest(ctx, g.quotas.getReadCost(globalScope), g.api.InstanceTemplates.Get(g.project, path.Base(url)))
}
