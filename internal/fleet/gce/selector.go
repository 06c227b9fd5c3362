package gce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
)

// Selector selects VMs by exactly one of Instances, Labels and Group.
type Selector struct {
	Instances []string
	// Labels must all match.
	Labels map[string]string
	// Group is a managed instance group in Zone or Region. Those also filter Instances and Labels.
	Group        string
	Zone, Region string
	// DefaultZone and DefaultRegion are gcloud's. They locate a Group that has neither Zone nor Region, and DefaultZone decides
	// between Instances of the same name. They never exclude a VM that Labels selects.
	DefaultZone, DefaultRegion string
	// SkipsPermissionCheck omits the check of the project's IAM policy before a change of Group.
	SkipsPermissionCheck bool
}

var (
	resourceNamePattern = regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?$`)
	labelPattern        = regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]*$`)
)

// Validate rejects names and labels that cannot match a resource, or that could alter a filter expression or URL path.
func (s Selector) Validate() error {
	scopeNames := slices.DeleteFunc([]string{s.Group, s.Zone, s.Region, s.DefaultZone, s.DefaultRegion}, func(name string) bool {
		return name == ""
	})
	for _, name := range slices.Concat(s.Instances, scopeNames) {
		if !resourceNamePattern.MatchString(name) {
			return fmt.Errorf("%q is not a Compute Engine name: use lower-case letters, digits and '-'", name)
		}
	}
	for key, value := range s.Labels {
		if key == "" || !labelPattern.MatchString(key) || !labelPattern.MatchString(value) {
			return fmt.Errorf("%q is not a label: use lower-case letters, digits, '-' and '_'", key+"="+value)
		}
	}
	if s.Group != "" && s.Zone+s.Region+s.DefaultZone+s.DefaultRegion == "" {
		return errors.New("a managed group needs its --zone or its --region")
	}
	return nil
}

// containsZone reports whether zone is within the selector's Zone or Region, or neither is set.
func (s Selector) containsZone(zone string) bool {
	return (s.Zone == "" || zone == s.Zone) && (s.Region == "" || getZoneRegion(zone) == s.Region)
}

// instanceFields is a field mask that omits network interfaces and other unused fields from responses.
const instanceFields = "name,zone,status,metadata,serviceAccounts,disks(boot,architecture,licenses,guestOsFeatures)," +
	"resourceStatus/effectiveInstanceMetadata"

func (c *Client) getInstance(ctx context.Context, zone, name string) (*compute.Instance, error) {
	return sendRequest(ctx, c.quotas.getReadCost(getZoneRegion(zone)), c.api.Instances.Get(c.project, zone, name).Fields(instanceFields))
}

// visitNamedInstances calls visit, possibly concurrently, for each VM of selector.Instances.
func (c *Client) visitNamedInstances(ctx context.Context, selector Selector, visit func(*compute.Instance)) error {
	names := slices.Compact(slices.Sorted(slices.Values(selector.Instances)))
	return forEachConcurrently(ctx, names, func(ctx context.Context, name string) error {
		instance, err := c.findInstanceByName(ctx, selector, name)
		if err != nil {
			return fmt.Errorf("instance %s: %w", name, err)
		}
		visit(instance)
		return nil
	})
}

// visitLabeledInstances calls visit for each VM that matches selector.Labels. An unreachable zone is an error if it is likely to
// have such VMs, because its region has others or no zone has any. It returns a warning for each other unreachable zone.
func (c *Client) visitLabeledInstances(ctx context.Context, selector Selector, visit func(*compute.Instance)) ([]string, error) {
	var terms, warnings []string
	for _, key := range slices.Sorted(maps.Keys(selector.Labels)) {
		terms = append(terms, fmt.Sprintf(`(labels.%s = "%s")`, key, selector.Labels[key]))
	}
	matchedRegions := map[string]bool{}
	unreachableZones, err := c.searchInstances(ctx, selector, strings.Join(terms, " "), func(instance *compute.Instance) {
		matchedRegions[getZoneRegion(path.Base(instance.Zone))] = true
		visit(instance)
	})
	for _, zone := range unreachableZones {
		if len(matchedRegions) == 0 || matchedRegions[getZoneRegion(zone)] {
			return nil, fmt.Errorf("zone %s is unreachable, and may have VMs with those labels; "+
				"select a reachable zone with --zone, or try again later", zone)
		}
		warnings = append(warnings, fmt.Sprintf("zone %s is unreachable, so its VMs, if any have those labels, are not selected", zone))
	}
	return warnings, err
}

func (c *Client) findInstanceByName(ctx context.Context, selector Selector, name string) (*compute.Instance, error) {
	if selector.Zone != "" {
		return c.findInstanceInZone(ctx, selector.Zone, name)
	}
	matchesByZone := map[string]*compute.Instance{}
	unreachableZones, err := c.searchInstances(ctx, selector, fmt.Sprintf(`(name = "%s")`, name), func(i *compute.Instance) {
		matchesByZone[path.Base(i.Zone)] = i
	})
	zones := slices.Sorted(maps.Keys(matchesByZone))
	switch {
	case hasStatusCode(err, http.StatusForbidden) && selector.DefaultZone != "" && selector.containsZone(selector.DefaultZone):
		return c.findInstanceInZone(ctx, selector.DefaultZone, name) // this does not need compute.instances.list
	case err != nil:
		return nil, err
	case matchesByZone[selector.DefaultZone] != nil:
		return matchesByZone[selector.DefaultZone], nil
	case len(zones) == 0 && len(unreachableZones) > 0:
		return nil, fmt.Errorf("not found in project %s, but it may be in an unreachable zone: %s",
			c.project, strings.Join(unreachableZones, ", "))
	case len(zones) == 0:
		return nil, fmt.Errorf("not found in project %s", c.project)
	case len(zones) > 1:
		return nil, fmt.Errorf("exists in zones %s and %s: set --zone", zones[0], zones[1])
	case slices.Contains(unreachableZones, selector.DefaultZone):
		return nil, fmt.Errorf("exists in zone %s, and may also exist in gcloud's zone %s, which is unreachable: set --zone",
			zones[0], selector.DefaultZone)
	}
	return matchesByZone[zones[0]], nil
}

func (c *Client) findInstanceInZone(ctx context.Context, zone, name string) (*compute.Instance, error) {
	instance, err := c.getInstance(ctx, zone, name)
	if hasStatusCode(err, http.StatusNotFound) {
		return nil, fmt.Errorf("not found in zone %s of project %s", zone, c.project)
	}
	return instance, err
}

// searchInstances calls visit for each VM that matches filter in the selector's zone or region. It returns the zones of that
// scope that could not be listed: in the API version that the client requests, those do not fail the request.
func (c *Client) searchInstances(ctx context.Context, selector Selector, filter string, visit func(*compute.Instance)) ([]string, error) {
	const fields googleapi.Field = "nextPageToken,unreachables,items/*/warning/code,items/*/instances(" + instanceFields + ")"
	call := c.api.Instances.AggregatedList(c.project).Filter(filter).Fields(fields)
	var unreachableZones []string
	for {
		page, err := sendRequest(ctx, c.quotas.getReadCost(globalScope), call)
		if err != nil {
			return nil, fmt.Errorf("list the instances of project %s: %w", c.project, err)
		}
		unreachableScopes := page.Unreachables
		for scopeName, scope := range page.Items {
			if scope.Warning != nil && scope.Warning.Code == "UNREACHABLE" {
				unreachableScopes = append(unreachableScopes, scopeName)
			}
			for _, instance := range scope.Instances {
				if selector.containsZone(path.Base(instance.Zone)) {
					visit(instance)
				}
			}
		}
		for _, scopeName := range unreachableScopes {
			if zone := path.Base(scopeName); selector.containsZone(zone) {
				unreachableZones = append(unreachableZones, zone)
			}
		}
		if page.NextPageToken == "" {
			return slices.Compact(slices.Sorted(slices.Values(unreachableZones))), nil
		}
		call.PageToken(page.NextPageToken)
	}
}
