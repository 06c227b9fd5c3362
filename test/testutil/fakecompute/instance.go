package fakecompute

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
)

// Guest is a VM's metadata server, as seen from the Compute API. Its methods must not call the Server.
type Guest interface {
	// ReplaceInstanceAttributes receives the VM's complete metadata after each change.
	ReplaceInstanceAttributes(attrs map[string]string) error
	// GetGuestAttribute returns the guest attribute "NAMESPACE/KEY".
	GetGuestAttribute(path string) (string, bool)
}

// Instance is a VM.
type Instance struct {
	Name, Zone string
	// Status defaults to "RUNNING".
	Status           string
	Labels, Metadata map[string]string
	Guest            Guest
	Machine          Machine
}

type instance struct {
	Instance
	fingerprint string
	// guestReadTimes holds the times of the guest attribute reads in the last minute.
	guestReadTimes []time.Time
}

// guestQueriesPerMinute is the rate limit of guest attribute queries per VM.
const guestQueriesPerMinute = 10

// AddInstance creates a VM, or replaces the one with the same name and zone.
func (s *Server) AddInstance(vm Instance) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addInstanceLocked(vm)
}

func (s *Server) addInstanceLocked(vm Instance) error {
	i := &instance{Instance: vm}
	s.instances[vm.Zone+"/"+vm.Name] = i
	return s.storeMetadata(i, maps.Clone(vm.Metadata))
}

// RemoveInstance deletes a VM.
func (s *Server) RemoveInstance(zone, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.instances, zone+"/"+name)
}

// GetMetadata returns a VM's metadata.
func (s *Server) GetMetadata(zone, name string) map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.instances[zone+"/"+name].Metadata)
}

// SetMetadataKey sets one key, as a concurrent client would.
func (s *Server) SetMetadataKey(zone, name, key, value string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.instances[zone+"/"+name]
	return s.storeMetadata(i, mergeMaps(i.Metadata, map[string]string{key: value}))
}

func mergeMaps(layers ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}

func (s *Server) storeMetadata(i *instance, attrs map[string]string) error {
	i.Metadata = attrs
	i.fingerprint = s.generateID()
	return i.Guest.ReplaceInstanceAttributes(maps.Clone(attrs))
}

func (i *instance) selfLink() string { return projectURL + "/zones/" + i.Zone + "/instances/" + i.Name }

func (i *instance) toResource() *compute.Instance {
	return &compute.Instance{
		Name: i.Name, Zone: projectURL + "/zones/" + i.Zone, Status: cmp.Or(i.Status, "RUNNING"), Labels: i.Labels,
		Metadata: buildMetadata(i.Metadata, i.fingerprint), Disks: i.Machine.buildInstanceDisks(),
		ServiceAccounts: i.Machine.buildServiceAccounts(),
	}
}

func buildMetadata(attrs map[string]string, fingerprint string) *compute.Metadata {
	m := &compute.Metadata{Fingerprint: fingerprint}
	for _, key := range slices.Sorted(maps.Keys(attrs)) {
		m.Items = append(m.Items, &compute.MetadataItems{Key: key, Value: new(attrs[key])})
	}
	return m
}

func (s *Server) findInstance(r *http.Request) (*instance, *apiError) {
	if i := s.instances[r.PathValue("location")+"/"+r.PathValue("name")]; i != nil {
		return i, nil
	}
	return nil, newNotFoundError(r)
}

func (s *Server) getInstance(r *http.Request) (*compute.Instance, *apiError) {
	i, apiErr := s.findInstance(r)
	if apiErr != nil {
		return nil, apiErr
	}
	return i.toResource(), nil
}

var filterTermPattern = regexp.MustCompile(`\((name|labels\.\S+) = "([^"]*)"\)`)

func (s *Server) listInstances(r *http.Request) (*compute.InstanceAggregatedList, *apiError) {
	if apiErr := s.checkPermission("compute.instances.list"); apiErr != nil {
		return nil, apiErr
	}
	filter := r.FormValue("filter")
	if strings.TrimSpace(filterTermPattern.ReplaceAllString(filter, "")) != "" {
		return nil, newInvalidError("Invalid value for field 'filter': '%s'", filter)
	}
	terms := filterTermPattern.FindAllStringSubmatch(filter, -1)
	// Paging precedes filtering, so a page can be empty and still have a next page token.
	keys, token, apiErr := selectPage(r, slices.Sorted(maps.Keys(s.instances)), s.options.PageSize)
	list := &compute.InstanceAggregatedList{Items: map[string]compute.InstancesScopedList{}, NextPageToken: token}
	// Since API version 2026-09-01, which the client requests, an unreachable zone is not an error.
	for _, zone := range s.options.UnreachableZones {
		list.Unreachables = append(list.Unreachables, "zones/"+zone)
		list.Items["zones/"+zone] = compute.InstancesScopedList{Warning: &compute.InstancesScopedListWarning{Code: "UNREACHABLE"}}
	}
	for _, key := range keys {
		i := s.instances[key]
		if slices.Contains(s.options.UnreachableZones, i.Zone) {
			continue
		}
		if !slices.ContainsFunc(terms, func(term []string) bool { return !i.matchesTerm(term[1], term[2]) }) {
			scope := "zones/" + i.Zone
			list.Items[scope] = compute.InstancesScopedList{Instances: append(list.Items[scope].Instances, i.toResource())}
		}
	}
	return list, apiErr
}

// matchesTerm reports whether field, which is "name" or "labels.KEY", equals expected.
func (i *instance) matchesTerm(field, expected string) bool {
	if field == "name" {
		return i.Name == expected
	}
	value, isSet := i.Labels[strings.TrimPrefix(field, "labels.")]
	return isSet && value == expected
}

func selectPage(r *http.Request, all []string, size int) (part []string, nextToken string, apiErr *apiError) {
	start, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("pageToken"), "0"))
	if err != nil || start < 0 {
		return nil, "", newInvalidError("Invalid value for field 'pageToken'")
	}
	if start+size >= len(all) {
		return all[min(start, len(all)):], "", nil
	}
	return all[start : start+size], strconv.Itoa(start + size), nil
}

func (s *Server) getGuestAttributes(r *http.Request) (*compute.GuestAttributes, *apiError) {
	i, apiErr := s.findInstance(r)
	if apiErr != nil {
		return nil, apiErr
	}
	if s.options.ForbidsGuestAttributes {
		return nil, newGuestAttributesPolicyError()
	}
	i.guestReadTimes = slices.DeleteFunc(i.guestReadTimes, func(t time.Time) bool { return time.Since(t) >= time.Minute })
	if len(i.guestReadTimes) >= guestQueriesPerMinute {
		return nil, s.recordThrottle()
	}
	i.guestReadTimes = append(i.guestReadTimes, time.Now())
	path := r.FormValue("queryPath")
	value, ok := i.Guest.GetGuestAttribute(path)
	if !ok {
		return nil, newNotFoundError(r)
	}
	namespace, key, _ := strings.Cut(path, "/")
	entry := &compute.GuestAttributesEntry{Namespace: namespace, Key: key, Value: value}
	result := &compute.GuestAttributesValue{Items: []*compute.GuestAttributesEntry{entry}}
	return &compute.GuestAttributes{QueryPath: path, QueryValue: result}, nil
}

func newGuestAttributesPolicyError() *apiError {
	const message = "Constraint constraints/compute.disableGuestAttributesAccess violated for project " + projectNumber
	return &apiError{http.StatusPreconditionFailed, "conditionNotMet", message}
}

var keyPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,127}$`)

func checkMetadata(attrs map[string]string) *apiError {
	total := 0
	for key, value := range attrs {
		if !keyPattern.MatchString(key) || len(value) > 256<<10 {
			return newInvalidError("Invalid key or oversized value for metadata entry '%s'", key)
		}
		total += len(key) + len(value)
	}
	if total >= 512<<10 {
		return newInvalidError("The metadata has %d bytes, which is too large", total)
	}
	return nil
}

func (s *Server) setMetadata(r *http.Request) (*compute.Operation, *apiError) {
	i, apiErr := s.findInstance(r)
	if apiErr != nil {
		return nil, apiErr
	}
	body, apiErr := decodeBody[compute.Metadata](r)
	if apiErr != nil {
		return nil, apiErr
	}
	attrs := map[string]string{}
	for _, item := range body.Items {
		if _, isDuplicate := attrs[item.Key]; isDuplicate {
			return nil, newInvalidError("Metadata has duplicate key '%s'", item.Key)
		}
		attrs[item.Key] = *cmp.Or(item.Value, new(""))
	}
	if apiErr := checkMetadata(attrs); apiErr != nil {
		return nil, apiErr
	}
	if s.options.ForbidsGuestAttributes && strings.EqualFold(attrs["enable-guest-attributes"], "true") {
		return nil, newGuestAttributesPolicyError()
	}
	if body.Fingerprint != i.fingerprint {
		return nil, s.recordConflict()
	}
	return s.startOperation(r, func() *apiError {
		if body.Fingerprint != i.fingerprint {
			return s.recordConflict()
		}
		if err := s.storeMetadata(i, attrs); err != nil {
			return newInvalidError("%v", err)
		}
		return nil
	}), nil
}
