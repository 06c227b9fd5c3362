// Package fakecompute is an in-memory fake of the Compute Engine API methods that Berth calls, for one project. It implements
// the documented paging, operations, fingerprints, size limits, rate quotas and errors. Where the documentation is ambiguous,
// it implements the stricter behavior. It also serves the two IAM methods of Resource Manager that Berth calls.
package fakecompute

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"
)

// ProjectID is the server's only project.
const ProjectID = "local-project"

// BasePath is the path of the API's root.
const BasePath = "/compute/v1/"

const projectURL = "https://www.googleapis.com" + BasePath + "projects/" + ProjectID

// Options overrides the server's limits. A zero field selects Compute Engine's default.
type Options struct {
	// Quota is the cost that each region accepts per wall-clock minute, separately for reads and writes. See quotaCost.
	Quota int
	// PageSize is the maximum number of results per page.
	PageSize int
	// OperationDuration is how long an operation takes. The default is zero.
	OperationDuration time.Duration
	// ProjectMetadata is the project's common instance metadata.
	ProjectMetadata map[string]string
	// ZonalMetadata is the metadata of the instance settings, by zone.
	ZonalMetadata map[string]map[string]string
	// ForbidsGuestAttributes enforces the organization policy compute.disableGuestAttributesAccess.
	ForbidsGuestAttributes bool
	// UnreachableZones are down: their methods fail, and an aggregated list omits their VMs.
	UnreachableZones []string
	// DeniedPermissions are those that the caller lacks, such as "compute.instances.create".
	DeniedPermissions []string
	// ProjectRoles is the project's IAM policy: the members of each role.
	ProjectRoles map[string][]string
}

// Server is an http.Handler. It is safe for concurrent use.
type Server struct {
	options Options
	mux     *http.ServeMux

	mu          sync.Mutex
	instances   map[string]*instance
	groups      map[string]*group
	operations  map[string]*operation
	lastID      int
	quotaWindow time.Time
	quotaUsage  map[quotaBucket]int
	calls       map[string]int
}

// The keys under which CallCounts counts rejected requests.
const (
	CallsThrottled  = "403 rateLimitExceeded"
	CallsConflicted = "412 conditionNotMet"
)

// New returns a server with no instances.
func New(options Options) *Server {
	if options.Quota == 0 {
		options.Quota = 1500
	}
	if options.PageSize == 0 {
		options.PageSize = 500
	}
	s := &Server{
		options: options, mux: http.NewServeMux(), instances: map[string]*instance{}, groups: map[string]*group{},
		operations: map[string]*operation{}, calls: map[string]int{},
	}
	s.mux.HandleFunc("POST "+tokenPath, serveToken)
	s.mux.HandleFunc("POST /v1/projects/{call}", s.serveResourceManager)
	s.addRoute("instanceSettings.get", "GET", "/zones/{location}/instanceSettings", readCost, s.getInstanceSettings)
	s.addRoute("projects.get", "GET", "", readCost, s.getProject)
	s.addRoute("instances.aggregatedList", "GET", "/aggregated/instances", readCost, s.listInstances)
	s.addRoute("instances.get", "GET", "/zones/{location}/instances/{name}", readCost, s.getInstance)
	s.addRoute("instances.getGuestAttributes", "GET", "/zones/{location}/instances/{name}/getGuestAttributes",
		readCost, s.getGuestAttributes)
	s.addRoute("instances.setMetadata", "POST", "/zones/{location}/instances/{name}/setMetadata", writeCost, s.setMetadata)
	s.addRoute("instanceTemplates.get", "GET", "/global/instanceTemplates/{name}", readCost, s.getTemplate)
	for _, location := range []string{"/zones/{location}", "/regions/{location}"} {
		manager := location + "/instanceGroupManagers/{name}"
		s.addRoute("operations.wait", "POST", location+"/operations/{name}/wait", waitCost, s.waitForOperation)
		s.addRoute("instanceGroupManagers.get", "GET", manager, readCost, s.getGroup)
		s.addRoute("instanceGroupManagers.patch", "PATCH", manager, writeCost, s.patchGroup)
		s.addRoute("instanceGroupManagers.listManagedInstances", "POST", manager+"/listManagedInstances", readCost, s.listMembers)
		s.addRoute("instanceGroupManagers.listPerInstanceConfigs", "POST", manager+"/listPerInstanceConfigs", readCost, s.listInstanceConfigs)
		s.addRoute("instanceGroupManagers.applyUpdatesToInstances", "POST", manager+"/applyUpdatesToInstances", writeCost, s.applyUpdates)
	}
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

// CallCounts returns the number of requests by API method, and the counts CallsThrottled and CallsConflicted.
func (s *Server) CallCounts() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.calls)
}

// apiError is an error response of the API.
type apiError struct {
	code            int
	reason, message string
}

func newNotFoundError(r *http.Request) *apiError {
	return &apiError{http.StatusNotFound, "notFound", fmt.Sprintf("The resource '%s' was not found", r.URL.Path)}
}

func newInvalidError(format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, "invalid", fmt.Sprintf(format, args...)}
}

func (s *Server) recordConflict() *apiError {
	s.calls[CallsConflicted]++
	return &apiError{http.StatusPreconditionFailed, "conditionNotMet", "The fingerprint does not match the current resource"}
}

func (s *Server) recordThrottle() *apiError {
	s.calls[CallsThrottled]++
	return &apiError{http.StatusForbidden, "rateLimitExceeded", "Rate Limit Exceeded"}
}

// addRoute registers one API method.
func (s *Server) addRoute[Response any](method, verb, path string, cost quotaCost, handle func(*http.Request) (Response, *apiError)) {
	s.mux.HandleFunc(verb+" "+BasePath+"projects/{project}"+path, func(w http.ResponseWriter, r *http.Request) {
		s.serveJSON(w, r, func() *apiError { return s.admitRequest(r, method, cost) }, handle)
	})
}

// serveJSON calls admit and then handle with s.mu held, and writes the response or the first error.
func (s *Server) serveJSON[Response any](
	w http.ResponseWriter, r *http.Request, admit func() *apiError, handle func(*http.Request) (Response, *apiError),
) {
	s.mu.Lock()
	var response Response
	apiErr := admit()
	if apiErr == nil {
		response, apiErr = handle(r)
	}
	body, _ := json.Marshal(response) // the API's types always encode
	s.mu.Unlock()

	w.Header().Set("Content-Type", "application/json")
	if apiErr != nil {
		message, _ := json.Marshal(apiErr.message)
		const format = `{"error":{"code":%d,"message":%s,"errors":[{"reason":%q,"message":%[2]s}]}}`
		body = fmt.Appendf(nil, format, apiErr.code, message, apiErr.reason)
		w.WriteHeader(apiErr.code)
	}
	_, _ = w.Write(body) // the client may have disconnected
}

func (s *Server) authenticateRequest(r *http.Request, method string) *apiError {
	s.calls[method]++
	if r.Header.Get("Authorization") != "Bearer "+Token {
		return &apiError{http.StatusUnauthorized, "authError", "Invalid Credentials"}
	}
	return nil
}

func (s *Server) admitRequest(r *http.Request, method string, cost quotaCost) *apiError {
	if apiErr := s.authenticateRequest(r, method); apiErr != nil {
		return apiErr
	}
	if r.PathValue("project") != ProjectID {
		return newNotFoundError(r)
	}
	if slices.Contains(s.options.UnreachableZones, r.PathValue("location")) {
		return &apiError{http.StatusServiceUnavailable, "backendError", "The zone is unavailable"}
	}
	return s.chargeQuota(r, cost)
}

func decodeBody[T any](r *http.Request) (*T, *apiError) {
	body := new(T)
	if err := json.NewDecoder(r.Body).Decode(body); err != nil {
		return nil, newInvalidError("Invalid JSON payload: %v", err)
	}
	return body, nil
}

// generateID returns a unique string for a fingerprint or an operation name.
func (s *Server) generateID() string {
	s.lastID++
	return fmt.Sprintf("%08d", s.lastID)
}
