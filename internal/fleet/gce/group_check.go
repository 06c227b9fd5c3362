package gce

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/cloudresourcemanager/v1"
)

// checkChange checks, before any write, that change can be applied to the all-instances configuration, and that this reverts
// nothing. computeMemberChange returns the direct write to a member of the last ListNodes.
func (g *groupBackend) checkChange(
	ctx context.Context, config *groupConfig, change metadataChange, computeMemberChange changeFunc,
) (warnings []string, err error) {
	if err := g.checkUpdatePolicy(config); err != nil {
		return nil, err
	}
	if err := g.checkKeyOwnership(config, change); err != nil {
		return nil, err
	}
	if warnings, err = g.checkMembers(config, change, computeMemberChange); err != nil {
		return nil, err
	}
	var permissions []string
	if config.isChangedBy(change) {
		permissions = append(permissions, "compute.instances.create")
	}
	if config.isChangedBy(change) || !config.updatesOnRepair() {
		operationsPermission := "compute.regionOperations.get"
		if g.zone != "" {
			operationsPermission = "compute.zoneOperations.get"
		}
		permissions = append(permissions, "compute.instanceGroupManagers.update", operationsPermission)
	}
	permissionWarnings, err := g.checkPermissions(ctx, permissions)
	return append(warnings, permissionWarnings...), err
}

func (g *groupBackend) checkUpdatePolicy(config *groupConfig) error {
	if action := getOrZero(config.manager.UpdatePolicy).MinimalAction; config.isProactive() && action != "REFRESH" && action != "NONE" {
		return fmt.Errorf("group %s would restart or replace every VM when its metadata changes; set its minimal action to refresh:\n"+
			"  gcloud compute instance-groups managed update %[1]s %s --update-policy-minimal-action=refresh", g.name, g.formatLocationFlag())
	}
	return nil
}

// checkKeyOwnership returns an error if a template or a per-instance configuration prevents change, or a new VM's metadata would
// exceed the limits.
func (g *groupBackend) checkKeyOwnership(config *groupConfig, change metadataChange) error {
	for _, key := range slices.Sorted(maps.Keys(change)) {
		for _, name := range slices.Sorted(maps.Keys(config.instanceConfigs)) {
			if _, isSet := config.getInstanceMetadata(name)[key]; isSet {
				return fmt.Errorf("the per-instance configuration of %s sets %s, so group %s cannot manage that key; remove it there:\n"+
					"  gcloud compute instance-groups managed instance-configs update %[3]s %s --instance %[1]s --remove-stateful-metadata %[2]s",
					name, key, g.name, g.formatLocationFlag())
			}
		}
		for url, template := range config.templatesByURL {
			if !change[key].IsSet && findValue(template.Metadata, key).IsSet {
				return fmt.Errorf("template %s sets %s, so group %s would recreate the pod; use a template without the key",
					path.Base(url), key, g.name)
			}
		}
	}
	for url := range config.templatesByURL {
		if err := validateMetadata(config.buildNewMemberMetadata(url), change); err != nil {
			return fmt.Errorf("group %s: %w", g.name, err)
		}
	}
	return nil
}

// checkMembers finds the members in which a refresh would change more than change. A proactive group refreshes them on its own,
// which is an error. In any other group they are not refreshed, and the first is named in a warning.
func (g *groupBackend) checkMembers(config *groupConfig, change metadataChange, computeMemberChange changeFunc) ([]string, error) {
	var obstacles []string
	for _, node := range slices.Sorted(maps.Keys(g.vms)) {
		v := g.vms[node]
		member := g.membersByName[v.name]
		memberChange, err := computeMemberChange(v.metadata)
		if err != nil {
			return nil, fmt.Errorf("instance %s: %w", v.name, err)
		}
		keys := memberChange.applyTo(v.metadata)
		if config.isProactive() && config.isChangedBy(change) && config.hasCurrentTemplate(member) {
			if reverted := config.listRevertedKeys(member, keys, change); len(reverted) > 0 {
				return nil, fmt.Errorf("group %s refreshes every VM when its metadata changes, which would revert these keys of instance %s: %s\n"+
					"Put them in the group's configuration, remove them from the VM, or stop the group's automatic updates:\n"+
					"  gcloud compute instance-groups managed update %[1]s %[4]s --update-policy-type=opportunistic",
					g.name, v.name, strings.Join(reverted, ", "), g.formatLocationFlag())
			}
		}
		if obstacle := config.findRefreshObstacle(member, keys, change); obstacle != "" {
			obstacles = append(obstacles, "instance "+v.name+" "+obstacle)
		}
	}
	if len(obstacles) == 0 || config.updatesOnRepair() {
		return nil, nil
	}
	return []string{fmt.Sprintf("%d of the members will not be refreshed, so a repair would undo this change there: %s. To avoid that, run:\n"+
		"  gcloud compute instance-groups managed update %s %s --force-update-on-repair",
		len(obstacles), obstacles[0], g.name, g.formatLocationFlag())}, nil
}

// checkPermissions returns an error if the caller lacks one of permissions on the project, and a warning if that is unknown.
func (g *groupBackend) checkPermissions(ctx context.Context, permissions []string) (warnings []string, err error) {
	if len(permissions) == 0 || g.selector.SkipsPermissionCheck {
		return nil, nil
	}
	call := g.resourceManager.Projects.TestIamPermissions(g.project, &cloudresourcemanager.TestIamPermissionsRequest{Permissions: permissions})
	granted, err := sendOptionalRequest(ctx, call)
	if err != nil {
		return []string{fmt.Sprintf("cannot check the permissions to change group %s (%s): %v", g.name, strings.Join(permissions, ", "), err)},
			ctx.Err()
	}
	missing := slices.DeleteFunc(permissions, func(permission string) bool { return slices.Contains(granted.Permissions, permission) })
	if len(missing) > 0 {
		return nil, fmt.Errorf("changing group %s needs %s on project %s; roles/compute.instanceAdmin.v1 includes them. "+
			"If you have them through a conditional grant, use --no-permission-check", g.name, strings.Join(missing, ", "), g.project)
	}
	return nil, nil
}
