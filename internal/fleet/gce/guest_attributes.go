package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"google.golang.org/api/compute/v1"

	"berth/internal/fleet"
	"berth/internal/metadata"
)

// guestAttributesState is whether a VM can write guest attributes.
type guestAttributesState int

const (
	// guestAttributesInherited means that the zone's or the project's metadata decides, and has not been read yet.
	guestAttributesInherited guestAttributesState = iota
	guestAttributesOn
	guestAttributesOff
	guestAttributesForbidden
)

const reasonForbidden = "the organization policy constraints/compute.disableGuestAttributesAccess forbids guest attributes"

var errForbidden = errors.New(reasonForbidden)

func parseGuestAttributesSetting(setting string) guestAttributesState {
	if isEnabled, _ := metadata.ParseBool(setting); isEnabled {
		return guestAttributesOn
	}
	return guestAttributesOff
}

func getInstanceGuestAttributesState(instance *compute.Instance) guestAttributesState {
	if setting := findValue(instance.Metadata, metadata.KeyGuestAttributes).Text; setting != "" {
		return parseGuestAttributesSetting(setting)
	}
	// The effective value needs no further permission. It cannot distinguish false from unknown.
	if status := instance.ResourceStatus; status != nil && status.EffectiveInstanceMetadata != nil &&
		status.EffectiveInstanceMetadata.EnableGuestAttributesMetadataValue {
		return guestAttributesOn
	}
	return guestAttributesInherited
}

// loadGuestAttributesStates resolves guestAttributesInherited in vms: zonal metadata overrides the project's. If they are off on a
// running VM, it also finds out whether they could be enabled.
func (c *Client) loadGuestAttributesStates(ctx context.Context, vms []*vm) error {
	inheritors := slices.DeleteFunc(slices.Clone(vms), func(v *vm) bool { return v.guestAttributes != guestAttributesInherited })
	var projectSetting string
	var err error
	if len(inheritors) > 0 {
		if projectSetting, err = c.getProjectGuestAttributesSetting(ctx); err != nil {
			return err
		}
	}
	settingsByZone := map[string]string{}
	for _, v := range inheritors {
		if _, isLoaded := settingsByZone[v.zone]; !isLoaded {
			if settingsByZone[v.zone], err = c.getZonalGuestAttributesSetting(ctx, v.zone); err != nil {
				return err
			}
		}
		v.guestAttributes = parseGuestAttributesSetting(cmp.Or(settingsByZone[v.zone], projectSetting))
	}
	// The policy applies to the whole project, so one read suffices. Any other error means only that they are off.
	if index := slices.IndexFunc(vms, func(v *vm) bool { return v.guestAttributes == guestAttributesOff }); index >= 0 {
		if _, err := c.getGuestAttribute(ctx, vms[index], metadata.StatusAttribute); errors.Is(err, errForbidden) {
			for _, v := range vms {
				v.guestAttributes = guestAttributesForbidden
			}
		}
	}
	return nil
}

func (c *Client) getProjectGuestAttributesSetting(ctx context.Context) (string, error) {
	project, err := sendRequest(ctx, c.quotas.getReadCost(globalScope), c.api.Projects.Get(c.project).Fields("commonInstanceMetadata"))
	if hasStatusCode(err, http.StatusForbidden) {
		return "TRUE", nil // compute.projects.get is optional; if guest attributes are off, the VM has no report
	}
	if err != nil {
		return "", fmt.Errorf("read the metadata of project %s: %w", c.project, err)
	}
	return findValue(project.CommonInstanceMetadata, metadata.KeyGuestAttributes).Text, nil
}

func (c *Client) getZonalGuestAttributesSetting(ctx context.Context, zone string) (string, error) {
	settings, err := sendRequest(ctx, c.quotas.getReadCost(getZoneRegion(zone)), c.api.InstanceSettings.Get(c.project, zone))
	switch {
	case hasStatusCode(err, http.StatusForbidden), hasStatusCode(err, http.StatusNotFound):
		return "", nil // compute.instanceSettings.get is optional
	case err != nil:
		return "", fmt.Errorf("read the metadata of zone %s: %w", zone, err)
	case settings.Metadata == nil:
		return "", nil
	}
	return settings.Metadata.Items[metadata.KeyGuestAttributes], nil
}

// getGuestAttribute returns the attribute "NAMESPACE/KEY" of v, or errForbidden.
func (c *Client) getGuestAttribute(ctx context.Context, v *vm, path string) (fleet.Value, error) {
	call := c.api.Instances.GetGuestAttributes(c.project, v.zone, v.name).QueryPath(path)
	response, err := sendRequest(ctx, c.quotas.getReadCost(getZoneRegion(v.zone)), call)
	switch {
	case hasStatusCode(err, http.StatusPreconditionFailed):
		return fleet.Value{}, errForbidden // the request has no precondition of its own
	case hasStatusCode(err, http.StatusNotFound), err == nil && (response.QueryValue == nil || len(response.QueryValue.Items) == 0):
		return fleet.Value{}, nil
	case err != nil:
		return fleet.Value{}, err
	}
	return fleet.Value{Text: response.QueryValue.Items[0].Value, IsSet: true}, nil
}

// checkCanReport returns an error if v is running and cannot write its status.
func (v *vm) checkCanReport() error {
	switch {
	case v.node.StoppedState != "":
		return nil
	case v.guestAttributes == guestAttributesOff:
		return fmt.Errorf("instance %s cannot report status because guest attributes are off; enable them:\n"+
			"  gcloud compute instances add-metadata %[1]s --zone %s --metadata %s=TRUE", v.name, v.zone, metadata.KeyGuestAttributes)
	case v.guestAttributes == guestAttributesForbidden:
		return fmt.Errorf("instance %s cannot report status because %w; have the project exempted from it, "+
			"or set the pod's key with gcloud and run `berth status` on the VM", v.name, errForbidden)
	}
	return nil
}
