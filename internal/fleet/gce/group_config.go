package gce

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"berth/internal/pod"
)

// The keys that a group sets on each member.
const (
	keyCreatedBy        = "created-by"
	keyInstanceTemplate = "instance-template"
)

// groupConfig is everything from which a managed instance group derives its members' metadata.
type groupConfig struct {
	manager        *compute.InstanceGroupManager
	templatesByURL map[string]*compute.InstanceProperties
	// instanceConfigs has the per-instance configurations, by VM name.
	instanceConfigs map[string]*compute.PerInstanceConfig
}

func (g *groupBackend) loadConfig(ctx context.Context) (*groupConfig, error) {
	manager, err := g.getManager(ctx)
	if err != nil {
		return nil, fmt.Errorf("read group %s: %w", g.name, err)
	}
	config := &groupConfig{
		manager: manager, templatesByURL: map[string]*compute.InstanceProperties{}, instanceConfigs: map[string]*compute.PerInstanceConfig{},
	}
	for _, url := range listTemplateURLs(manager) {
		template, err := g.getTemplate(ctx, url)
		if err != nil {
			return nil, fmt.Errorf("read the template of group %s: %w", g.name, err)
		}
		config.templatesByURL[url] = getOrZero(template.Properties)
	}
	instanceConfigs, err := collectPages(ctx, g.listConfigsPage)
	if err != nil && !hasStatusCode(err, http.StatusNotFound) {
		return nil, fmt.Errorf("list the per-instance configurations of group %s: %w", g.name, err)
	}
	for _, instanceConfig := range instanceConfigs {
		config.instanceConfigs[instanceConfig.Name] = instanceConfig
	}
	return config, nil
}

// getOrZero returns field, or a pointer to the zero value if the API has omitted it.
func getOrZero[T any](field *T) *T {
	if field == nil {
		return new(T)
	}
	return field
}

func listTemplateURLs(m *compute.InstanceGroupManager) []string {
	if len(m.Versions) == 0 {
		return []string{m.InstanceTemplate}
	}
	var urls []string
	for _, version := range m.Versions {
		urls = append(urls, version.InstanceTemplate)
	}
	return urls
}

func (c *groupConfig) isProactive() bool {
	return getOrZero(c.manager.UpdatePolicy).Type == "PROACTIVE"
}

// updatesOnRepair reports whether a repaired VM gets the group's latest configuration without a prior ApplyGroupConfig.
func (c *groupConfig) updatesOnRepair() bool {
	return c.isProactive() || getOrZero(c.manager.InstanceLifecyclePolicy).ForceUpdateOnRepair == "YES"
}

func (c *groupConfig) getAllInstancesMetadata() map[string]string {
	return getOrZero(getOrZero(c.manager.AllInstancesConfig).Properties).Metadata
}

func (c *groupConfig) getInstanceMetadata(name string) map[string]string {
	return getOrZero(getOrZero(c.instanceConfigs[name]).PreservedState).Metadata
}

func (c *groupConfig) isChangedBy(change metadataChange) bool {
	return !maps.Equal(change.applyTo(c.getAllInstancesMetadata()), c.getAllInstancesMetadata())
}

// buildNewMemberMetadata returns the keys of a new VM. The all-instances configuration overrides the template.
func (c *groupConfig) buildNewMemberMetadata(templateURL string) map[string]string {
	keys := maps.Collect(iterateMetadata(c.templatesByURL[templateURL].Metadata))
	maps.Copy(keys, c.getAllInstancesMetadata())
	return keys
}

func (c *groupConfig) hasCurrentTemplate(member *compute.ManagedInstance) bool {
	return c.templatesByURL[getOrZero(member.Version).InstanceTemplate] != nil
}

// listRevertedKeys returns the sorted keys that a refresh would change in a member that has the metadata keys, after change has
// been applied to the group. The member must have a current template. Tokens are omitted, because their removal has no effect.
func (c *groupConfig) listRevertedKeys(member *compute.ManagedInstance, keys map[string]string, change metadataChange) []string {
	expected := change.applyTo(c.buildNewMemberMetadata(member.Version.InstanceTemplate))
	maps.Copy(expected, c.getInstanceMetadata(getResourceName(member.Instance, "instances")))
	names := slices.AppendSeq(slices.Collect(maps.Keys(keys)), maps.Keys(expected))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return keys[name] == expected[name] || name == keyCreatedBy || name == keyInstanceTemplate || pod.ClassifyKey(name).Kind.HoldsToken()
	})
}

// findRefreshObstacle returns what else a refresh would change in a member, or "". The arguments are those of listRevertedKeys.
func (c *groupConfig) findRefreshObstacle(member *compute.ManagedInstance, keys map[string]string, change metadataChange) string {
	if !c.hasCurrentTemplate(member) {
		return "has an older template"
	}
	if config := c.instanceConfigs[getResourceName(member.Instance, "instances")]; config != nil && config.Status != "EFFECTIVE" {
		return "has a per-instance configuration that is not applied yet"
	}
	if reverted := c.listRevertedKeys(member, keys, change); len(reverted) > 0 {
		return "differs from the group in the metadata keys " + strings.Join(reverted, ", ")
	}
	return ""
}
