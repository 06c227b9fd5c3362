package fakecompute

import (
	"cmp"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
)

// Group is a managed instance group. It never changes on its own: CreateGroupMember simulates its autoscaler, and
// RepairGroupMember its autohealer.
type Group struct {
	// Location is a zone or a region.
	Name, Location string
	// Template is the metadata of its instance template, which has the group's name.
	Template map[string]string
	// Canary, if not nil, is the metadata of a second version's template, which no member has yet.
	Canary map[string]string
	// UpdateType defaults to "OPPORTUNISTIC", and MinimalAction to "REPLACE".
	UpdateType, MinimalAction string
	// InstanceConfigs is the metadata of the per-instance configurations, by VM name.
	InstanceConfigs map[string]map[string]string
	Machine         Machine
}

type group struct {
	Group
	fingerprint string
	// config is the all-instances metadata.
	config map[string]string
	// members maps "ZONE/NAME" to the config that the VM was created with or last updated to.
	members map[string]map[string]string
}

// AddGroup creates a group with no members.
func (s *Server) AddGroup(g Group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.groups[g.Name] = &group{Group: g, fingerprint: s.generateID(), members: map[string]map[string]string{}}
}

// SetGroupUpdatePolicy changes a group's update policy, as a concurrent client would.
func (s *Server) SetGroupUpdatePolicy(groupName, updateType, minimalAction string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[groupName]
	g.UpdateType = updateType
	g.MinimalAction = minimalAction
	g.fingerprint = s.generateID()
}

// GetGroupMetadata returns the metadata of a group's all-instances configuration.
func (s *Server) GetGroupMetadata(groupName string) map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.groups[groupName].config)
}

// CreateGroupMember adds vm to a group, with the metadata of the group's template and all-instances configuration.
func (s *Server) CreateGroupMember(groupName string, vm Instance) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[groupName]
	g.members[vm.Zone+"/"+vm.Name] = g.config
	vm.Metadata = g.buildMemberMetadata(vm.Name, g.config)
	vm.Machine = g.Machine
	return s.addInstanceLocked(vm)
}

// RepairGroupMember resets a member's metadata to what its group would recreate it with.
func (s *Server) RepairGroupMember(groupName, zone, name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[groupName]
	key := zone + "/" + name
	return s.storeMetadata(s.instances[key], g.buildMemberMetadata(name, g.members[key]))
}

func (g *group) buildMemberMetadata(name string, config map[string]string) map[string]string {
	createdBy := "projects/1/zones/" + g.Location + "/instanceGroupManagers/" + g.Name
	ownKeys := map[string]string{"created-by": createdBy, "instance-template": g.templateURL()}
	return mergeMaps(g.Template, config, g.InstanceConfigs[name], ownKeys)
}

const canarySuffix = "-canary"

func (g *group) templateURL() string { return projectURL + "/global/instanceTemplates/" + g.Name }

func (s *Server) findGroup(r *http.Request) (*group, *apiError) {
	if g := s.groups[r.PathValue("name")]; g != nil && g.Location == r.PathValue("location") {
		return g, nil
	}
	return nil, newNotFoundError(r)
}

func (s *Server) getTemplate(r *http.Request) (*compute.InstanceTemplate, *apiError) {
	name := r.PathValue("name")
	groupName, isCanary := strings.CutSuffix(name, canarySuffix)
	g := s.groups[groupName]
	if g == nil {
		return nil, newNotFoundError(r)
	}
	keys := g.Template
	if isCanary {
		keys = g.Canary
	}
	return &compute.InstanceTemplate{Name: name, Properties: &compute.InstanceProperties{
		Metadata: buildMetadata(keys, ""), Disks: g.Machine.buildTemplateDisks(), ServiceAccounts: g.Machine.buildServiceAccounts(),
	}}, nil
}

func (s *Server) getGroup(r *http.Request) (*compute.InstanceGroupManager, *apiError) {
	g, apiErr := s.findGroup(r)
	if apiErr != nil {
		return nil, apiErr
	}
	versions := []*compute.InstanceGroupManagerVersion{{InstanceTemplate: g.templateURL()}}
	if g.Canary != nil {
		versions = append(versions, &compute.InstanceGroupManagerVersion{InstanceTemplate: g.templateURL() + canarySuffix})
	}
	return &compute.InstanceGroupManager{
		Name: g.Name, Fingerprint: g.fingerprint, InstanceTemplate: g.templateURL(), Versions: versions,
		AllInstancesConfig: &compute.InstanceGroupManagerAllInstancesConfig{Properties: &compute.InstancePropertiesPatch{Metadata: g.config}},
		UpdatePolicy: &compute.InstanceGroupManagerUpdatePolicy{
			Type: cmp.Or(g.UpdateType, "OPPORTUNISTIC"), MinimalAction: cmp.Or(g.MinimalAction, "REPLACE"),
		},
	}, nil
}

func (s *Server) listMembers(r *http.Request) (*compute.InstanceGroupManagersListManagedInstancesResponse, *apiError) {
	g, apiErr := s.findGroup(r)
	if apiErr != nil {
		return nil, apiErr
	}
	keys, token, apiErr := selectPage(r, slices.Sorted(maps.Keys(g.members)), s.options.PageSize)
	list := &compute.InstanceGroupManagersListManagedInstancesResponse{NextPageToken: token}
	for _, key := range keys {
		if i := s.instances[key]; i != nil {
			list.ManagedInstances = append(list.ManagedInstances, &compute.ManagedInstance{
				Name: i.Name, Instance: i.selfLink(), CurrentAction: "NONE",
				Version: &compute.ManagedInstanceVersion{InstanceTemplate: g.templateURL()},
			})
		}
	}
	return list, apiErr
}

func (s *Server) listInstanceConfigs(r *http.Request) (*compute.InstanceGroupManagersListPerInstanceConfigsResp, *apiError) {
	g, apiErr := s.findGroup(r)
	if apiErr != nil {
		return nil, apiErr
	}
	names, token, apiErr := selectPage(r, slices.Sorted(maps.Keys(g.InstanceConfigs)), s.options.PageSize)
	list := &compute.InstanceGroupManagersListPerInstanceConfigsResp{NextPageToken: token}
	for _, name := range names {
		state := &compute.PreservedState{Metadata: g.InstanceConfigs[name]}
		list.Items = append(list.Items, &compute.PerInstanceConfig{Name: name, Status: "EFFECTIVE", PreservedState: state})
	}
	return list, apiErr
}

// groupPatch is a JSON merge patch, in which null deletes a key.
type groupPatch struct {
	Fingerprint        string
	AllInstancesConfig struct {
		Properties struct{ Metadata map[string]*string }
	}
}

func (s *Server) patchGroup(r *http.Request) (*compute.Operation, *apiError) {
	g, apiErr := s.findGroup(r)
	if apiErr != nil {
		return nil, apiErr
	}
	patch, apiErr := decodeBody[groupPatch](r)
	if apiErr != nil {
		return nil, apiErr
	}
	if apiErr := s.checkPermission("compute.instanceGroupManagers.update", "compute.instances.create"); apiErr != nil {
		return nil, apiErr
	}
	for name, attrs := range g.InstanceConfigs {
		for key := range attrs {
			if patch.AllInstancesConfig.Properties.Metadata[key] != nil {
				return nil, newInvalidError("The key '%s' is in the per-instance configuration of '%s'", key, name)
			}
		}
	}
	if patch.Fingerprint != g.fingerprint {
		return nil, s.recordConflict()
	}
	return s.startOperation(r, func() *apiError {
		config := mergeMaps(g.config)
		for key, value := range patch.AllInstancesConfig.Properties.Metadata {
			delete(config, key)
			if value != nil {
				config[key] = *value
			}
		}
		if apiErr := checkMetadata(config); apiErr != nil {
			return apiErr
		}
		g.config = config
		g.fingerprint = s.generateID()
		return nil
	}), nil
}

// applyUpdates replaces each member's metadata, so it reverts every key that was set on the VM directly.
func (s *Server) applyUpdates(r *http.Request) (*compute.Operation, *apiError) {
	g, apiErr := s.findGroup(r)
	if apiErr != nil {
		return nil, apiErr
	}
	body, apiErr := decodeBody[compute.InstanceGroupManagersApplyUpdatesRequest](r)
	if apiErr != nil {
		return nil, apiErr
	}
	return s.startOperation(r, func() *apiError {
		for _, url := range body.Instances {
			key := path.Base(path.Dir(path.Dir(url))) + "/" + path.Base(url)
			_, isMember := g.members[key]
			i := s.instances[key]
			if !isMember || i == nil {
				return newInvalidError("Instance '%s' is not a member of the group", url)
			}
			if err := s.storeMetadata(i, g.buildMemberMetadata(i.Name, g.config)); err != nil {
				return newInvalidError("%v", err)
			}
			g.members[key] = g.config
		}
		return nil
	}), nil
}
