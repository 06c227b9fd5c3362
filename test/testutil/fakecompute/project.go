package fakecompute

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/api/cloudresourcemanager/v1"
	"google.golang.org/api/compute/v1"
)

// DefaultServiceAccount is the project's default account for VMs.
const DefaultServiceAccount = "1-compute@developer.gserviceaccount.com"

// projectNumber identifies the project in Resource Manager, as ProjectID does.
const projectNumber = "1"

func (s *Server) getProject(*http.Request) (*compute.Project, *apiError) {
	if apiErr := s.checkPermission("compute.projects.get"); apiErr != nil {
		return nil, apiErr
	}
	metadata := buildMetadata(s.options.ProjectMetadata, "")
	return &compute.Project{Name: ProjectID, CommonInstanceMetadata: metadata, DefaultServiceAccount: DefaultServiceAccount}, nil
}

func (s *Server) getInstanceSettings(r *http.Request) (*compute.InstanceSettings, *apiError) {
	if apiErr := s.checkPermission("compute.instanceSettings.get"); apiErr != nil {
		return nil, apiErr
	}
	return &compute.InstanceSettings{Metadata: &compute.InstanceSettingsMetadata{Items: s.options.ZonalMetadata[r.PathValue("location")]}}, nil
}

func (s *Server) checkPermission(permissions ...string) *apiError {
	for _, permission := range permissions {
		if slices.Contains(s.options.DeniedPermissions, permission) {
			return &apiError{http.StatusForbidden, "forbidden", "Required '" + permission + "' permission"}
		}
	}
	return nil
}

// serveResourceManager implements projects.testIamPermissions and projects.getIamPolicy of the Resource Manager API.
func (s *Server) serveResourceManager(w http.ResponseWriter, r *http.Request) {
	project, method, _ := strings.Cut(r.PathValue("call"), ":")
	admit := func() *apiError {
		if project != ProjectID && project != projectNumber {
			return &apiError{http.StatusForbidden, "forbidden", "The caller does not have permission"}
		}
		return s.authenticateRequest(r, "projects."+method)
	}
	switch method {
	case "testIamPermissions":
		s.serveJSON(w, r, admit, s.testPermissions)
	case "getIamPolicy":
		s.serveJSON(w, r, admit, s.getProjectPolicy)
	default:
		http.NotFound(w, r)
	}
}

func (s *Server) testPermissions(r *http.Request) (*cloudresourcemanager.TestIamPermissionsResponse, *apiError) {
	body, apiErr := decodeBody[cloudresourcemanager.TestIamPermissionsRequest](r)
	if apiErr != nil {
		return nil, apiErr
	}
	granted := slices.DeleteFunc(body.Permissions, func(permission string) bool { return s.checkPermission(permission) != nil })
	return &cloudresourcemanager.TestIamPermissionsResponse{Permissions: granted}, nil
}

func (s *Server) getProjectPolicy(*http.Request) (*cloudresourcemanager.Policy, *apiError) {
	policy := &cloudresourcemanager.Policy{}
	for _, role := range slices.Sorted(maps.Keys(s.options.ProjectRoles)) {
		policy.Bindings = append(policy.Bindings, &cloudresourcemanager.Binding{Role: role, Members: s.options.ProjectRoles[role]})
	}
	return policy, s.checkPermission("resourcemanager.projects.getIamPolicy")
}
