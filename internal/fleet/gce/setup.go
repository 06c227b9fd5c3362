package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"

	"berth/internal/fleet"
	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/packaging"
)

// Setup makes VMs, and the group that they belong to, install a package at boot.
type Setup struct {
	// Instances is sorted by name.
	Instances []SetupInstance
	// Templates has the machines that a group creates, by template name.
	Templates map[string]Machine
	Warnings  []string

	backend *instanceBackend
	// group is nil unless the selector names one.
	group      *groupBackend
	packageURL string
	// isForbidden is set if a policy forbids guest attributes. It then also forbids the key that enables them.
	isForbidden bool
}

// SetupInstance is the state of a VM before Setup.Apply.
type SetupInstance struct {
	Name, Zone string
	Machine    Machine
	// StoppedState is empty if the VM is running.
	StoppedState string
	// NeedsWrite is false if the VM already has the keys.
	NeedsWrite bool
	// Install is the installer's status for the new package. It is the zero value if the installer has not tried that package.
	Install packaging.Status
}

// PlanSetup reads the VMs that selector matches, and checks that they can be set up for packageURL. It writes nothing.
func (c *Client) PlanSetup(ctx context.Context, selector Selector, packageURL string) (*Setup, error) {
	s := &Setup{backend: c.newInstanceBackend(selector), packageURL: packageURL}
	if selector.Group != "" {
		s.group = c.newGroupBackend(selector)
		s.backend = s.group.instanceBackend
	}
	vms, err := s.backend.loadVMs(ctx)
	if err != nil {
		return nil, err
	}
	if len(vms) == 0 && s.group == nil {
		return nil, errors.New("no instance has those labels")
	}
	statuses, err := s.fetchInstallStatuses(ctx, vms)
	if err != nil {
		return nil, err
	}
	s.isForbidden = slices.ContainsFunc(vms, func(v *vm) bool { return v.guestAttributes == guestAttributesForbidden })
	s.Warnings = slices.Concat(s.backend.GetListWarnings(), s.listWarnings(vms))
	for _, v := range vms {
		change, err := s.computeChange(v.machine.Platform, v.metadata)
		if err != nil {
			return nil, fmt.Errorf("instance %s: %w", v.name, err)
		}
		s.Instances = append(s.Instances, SetupInstance{
			Name: v.name, Zone: v.zone, Machine: v.machine, StoppedState: v.node.StoppedState,
			NeedsWrite: !maps.Equal(change.applyTo(v.metadata), v.metadata), Install: statuses[v],
		})
	}
	if s.group != nil {
		err = s.planGroup(ctx)
	}
	return s, err
}

// fetchInstallStatuses returns the installer's status of each VM that has tried the package.
func (s *Setup) fetchInstallStatuses(ctx context.Context, vms []*vm) (map[*vm]packaging.Status, error) {
	var mu sync.Mutex
	statuses := map[*vm]packaging.Status{}
	err := forEachConcurrently(ctx, vms, func(ctx context.Context, v *vm) error {
		if v.guestAttributes != guestAttributesOn || v.node.StoppedState != "" {
			return nil
		}
		status, err := s.backend.fetchInstallStatus(ctx, v)
		if errors.Is(err, errForbidden) {
			v.guestAttributes = guestAttributesForbidden
			return nil
		}
		if status.Package == packaging.StripPackageURL(s.packageURL) {
			mu.Lock()
			defer mu.Unlock()
			statuses[v] = status
		}
		return err
	})
	return statuses, err
}

func (s *Setup) listWarnings(vms []*vm) (warnings []string) {
	if s.isForbidden {
		warnings = append(warnings, reasonForbidden+", so the VMs cannot report status, and berth run, apply and rollout will refuse them")
	}
	if index := slices.IndexFunc(vms, func(v *vm) bool { return v.inManagedGroup }); index >= 0 && s.group == nil {
		warnings = append(warnings,
			"instance "+vms[index].name+" is in a managed group, which reverts this change when it replaces the VM; use --group")
	}
	if index := slices.IndexFunc(vms, func(v *vm) bool { return v.metadata[pod.KeyKonletDeclaration] != "" }); index >= 0 {
		warnings = append(warnings,
			"instance "+vms[index].name+" runs a container with konlet; once Berth is installed, run `sudo berth migrate` there to take it over")
	}
	return warnings
}

// computeChange returns the keys of the setup. The script key keeps the user's script from keys.
func (s *Setup) computeChange(platform packaging.Platform, keys map[string]string) (metadataChange, error) {
	script, err := platform.ComposeScript(keys[platform.GetScriptKey()])
	if err != nil {
		return nil, err
	}
	change := metadataChange{platform.GetScriptKey(): {Text: script, IsSet: true}, pod.KeyPackage: {Text: s.packageURL, IsSet: true}}
	if !s.isForbidden && parseGuestAttributesSetting(keys[metadata.KeyGuestAttributes]) != guestAttributesOn {
		change[metadata.KeyGuestAttributes] = fleet.Value{Text: "TRUE", IsSet: true}
	}
	return change, validateMetadata(keys, change)
}

func (s *Setup) planGroup(ctx context.Context) error {
	config, err := s.group.loadConfig(ctx)
	if err != nil {
		return err
	}
	s.Templates = map[string]Machine{}
	platform := s.getGroupPlatform(config)
	for url, template := range config.templatesByURL {
		machine := newMachine(template.Disks, template.ServiceAccounts)
		machine.Platform = platform
		if machine.ServiceAccount == defaultAccountAlias {
			if machine.ServiceAccount, err = s.backend.GetDefaultServiceAccount(ctx); err != nil {
				return err
			}
		}
		s.Templates[path.Base(url)] = machine
	}
	change, err := s.computeGroupChange(config)
	if err != nil {
		return fmt.Errorf("group %s: %w", s.group.name, err)
	}
	warnings, err := s.group.checkChange(ctx, config, change, func(keys map[string]string) (metadataChange, error) {
		return s.computeChange(platform, keys)
	})
	s.Warnings = slices.Concat(s.Warnings, warnings, s.describeOverriddenScript(config, change))
	return err
}

// getGroupPlatform prefers the members' platform, because a template with a custom image does not reveal its own.
func (s *Setup) getGroupPlatform(config *groupConfig) packaging.Platform {
	if len(s.Instances) > 0 {
		return s.Instances[0].Machine.Platform
	}
	return newMachine(config.templatesByURL[listTemplateURLs(config.manager)[0]].Disks, nil).Platform
}

// computeGroupChange returns the change of the all-instances configuration. It omits a key that every template already provides,
// so that a template that contains the installer keeps control of its script.
func (s *Setup) computeGroupChange(config *groupConfig) (metadataChange, error) {
	platform := s.getGroupPlatform(config)
	groupChange := metadataChange{}
	scripts := map[string]bool{}
	for url := range config.templatesByURL {
		keys := config.buildNewMemberMetadata(url)
		change, err := s.computeChange(platform, keys)
		if err != nil {
			return nil, err
		}
		scripts[change[platform.GetScriptKey()].Text] = true
		for key, value := range change {
			if keys[key] != value.Text {
				groupChange[key] = value
			}
		}
	}
	if len(scripts) > 1 && groupChange[platform.GetScriptKey()].IsSet {
		return nil, fmt.Errorf("its templates have different values of %s, and one all-instances value would displace one of them; "+
			"finish the canary update first", platform.GetScriptKey())
	}
	return groupChange, nil
}

// describeOverriddenScript returns a warning if the all-instances configuration has the script key after change.
func (s *Setup) describeOverriddenScript(config *groupConfig, change metadataChange) []string {
	platform := s.getGroupPlatform(config)
	key := platform.GetScriptKey()
	script, isOverridden := change.applyTo(config.getAllInstancesMetadata())[key]
	if !isOverridden {
		return nil
	}
	consequence := "If a later template changes that key"
	for url, template := range config.templatesByURL {
		own := findValue(template.Metadata, key)
		if composed, _ := platform.ComposeScript(own.Text); own.IsSet && composed != script {
			consequence = "The script of template " + path.Base(url) + " differs, and does not run. To use it"
		}
	}
	return []string{fmt.Sprintf("the all-instances configuration of group %s has %s, which overrides the template's. "+
		"%s, run this command and then bootstrap again:\n"+
		"  gcloud compute instance-groups managed all-instances-config delete %[1]s %[4]s --metadata=%[2]s",
		s.group.name, key, consequence, s.group.formatLocationFlag())}
}

// Apply writes the keys. It restarts no VM, and can be repeated after a failure.
func (s *Setup) Apply(ctx context.Context) error {
	if s.group != nil {
		// The group comes first, so that the list has every member that it has created without the keys.
		err := s.group.changeGroupMetadata(ctx, s.computeGroupChange)
		if err == nil {
			_, err = s.backend.loadVMs(ctx)
		}
		if err != nil {
			return err
		}
	}
	err := forEachConcurrently(ctx, slices.Collect(maps.Values(s.backend.vms)), func(ctx context.Context, v *vm) error {
		err := s.backend.changeInstanceMetadata(ctx, v, func(keys map[string]string) (metadataChange, error) {
			return s.computeChange(v.machine.Platform, keys)
		})
		if err == nil || s.group != nil && errors.Is(err, fleet.ErrNodeNotFound) {
			return nil
		}
		return fmt.Errorf("set the metadata of instance %s: %w", v.name, err)
	})
	if err != nil || s.group == nil {
		return err
	}
	return s.group.ApplyGroupConfig(ctx, slices.Sorted(maps.Keys(s.backend.vms)))
}

// GetDefaultServiceAccount returns the email of the account that a new VM gets by default.
func (c *Client) GetDefaultServiceAccount(ctx context.Context) (string, error) {
	project, err := sendRequest(ctx, c.quotas.getReadCost(globalScope), c.api.Projects.Get(c.project).Fields("defaultServiceAccount"))
	if err != nil || project.DefaultServiceAccount == "" {
		return "", fmt.Errorf("find the default service account of project %s: %w", c.project, cmp.Or(err, errors.New("it has none")))
	}
	return project.DefaultServiceAccount, nil
}
