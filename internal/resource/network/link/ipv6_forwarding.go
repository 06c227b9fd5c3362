//go:build linux

package link

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// forceForwarding is the sysctl that enables IPv6 forwarding for one link. Linux has it from version 6.17.
const forceForwarding = "force_forwarding"

// HasPerLinkIPv6Forwarding reports whether the kernel can forward IPv6 without net.ipv6.conf.all.forwarding.
func HasPerLinkIPv6Forwarding() bool { return readSysctl("ipv6", AllLinks, forceForwarding) != "" }

// IPv6Forwarding is the plan by which the host forwards the IPv6 packets of pods, and no others.
//
// Without forceForwarding only all.forwarding enables forwarding. Writing it also sets the forwarding sysctl of each link
// and of defaultLink, which selects router behavior in neighbor discovery. Berth resets those, so all.forwarding without
// default.forwarding identifies forwarding that is enabled only for pods, and with it a host that is meant to be a router.
type IPv6Forwarding struct {
	// Uplinks are the links that may forward only pod traffic.
	Uplinks []string
	// Global is true if forwarding depends on all.forwarding, and the host is not a router.
	Global bool

	filteredLinks, podLinks []string
}

// PlanIPv6Forwarding reads the host's state. perLink is the result of HasPerLinkIPv6Forwarding.
func PlanIPv6Forwarding(perLink bool) (IPv6Forwarding, error) {
	names, listErr := listConfiguredLinks("ipv6")
	filtered, filterErr := listFilteredLinks(unix.AF_INET6)
	plan := IPv6Forwarding{filteredLinks: filtered}
	if err := errors.Join(listErr, filterErr); err != nil {
		return plan, err
	}
	if isIPv6Forwarding(AllLinks) && (perLink || len(filtered) == 0 || isIPv6Forwarding(defaultLink)) {
		return plan, nil // Another program has enabled forwarding.
	}
	plan.Global = !perLink
	for _, name := range names {
		if IsPodLink(name) {
			plan.podLinks = append(plan.podLinks, name)
		} else if plan.Global || slices.Contains(filtered, name) || !isSysctlSet("ipv6", name, forceForwarding) {
			plan.Uplinks = append(plan.Uplinks, name)
		}
	}
	return plan, nil
}

// HasLostIPv6Forwarding reports whether the host end of the link exists, has forceForwarding, and does not forward IPv6.
func (p PodNetwork) HasLostIPv6Forwarding() bool {
	return readSysctl("ipv6", p.HostLinkName(), forceForwarding) == "0" && !isIPv6Forwarding(AllLinks)
}

func isIPv6Forwarding(name string) bool { return isSysctlSet("ipv6", name, "forwarding") }

// Apply adds the forwarding filters and then enables forwarding. If that changes other settings, it calls saveHostMode with
// their values beforehand and with the zero value once it has restored them.
func (f IPv6Forwarding) Apply(saveHostMode func(HostMode)) error {
	var errs []error
	for _, name := range f.filteredLinks {
		if !slices.Contains(f.Uplinks, name) {
			errs = append(errs, removeIPv6Uplink(name))
		}
	}
	for _, name := range f.Uplinks {
		errs = append(errs, addForwardingFilter(unix.AF_INET6, name))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if f.Global {
		return enableGlobalIPv6Forwarding(saveHostMode)
	}
	for _, name := range slices.Concat(f.Uplinks, f.podLinks) {
		if !isSysctlSet("ipv6", name, forceForwarding) {
			errs = append(errs, setSysctl("ipv6", name, forceForwarding, "1"))
		}
	}
	return errors.Join(errs...)
}

// Revert disables the forwarding that Apply enabled, and then removes the filters.
func (f IPv6Forwarding) Revert() error {
	if f.Global && isIPv6Forwarding(AllLinks) {
		if err := setSysctl("ipv6", AllLinks, "forwarding", "0"); err != nil {
			return err
		}
	}
	var errs []error
	for _, name := range f.filteredLinks {
		errs = append(errs, removeIPv6Uplink(name))
	}
	return errors.Join(errs...)
}

func removeIPv6Uplink(name string) error {
	if err := setSysctl("ipv6", name, forceForwarding, "0"); err != nil {
		return err
	}
	return removeForwardingFilter(unix.AF_INET6, name)
}

// HostMode holds the settings that enabling all.forwarding changes. Its JSON form is stored.
type HostMode struct {
	// HostLinks have forwarding disabled. AdvertisedLinks are those with accept_ra=1.
	HostLinks       []string `json:"hostLinks,omitempty"`
	AdvertisedLinks []string `json:"advertisedLinks,omitempty"`
}

func enableGlobalIPv6Forwarding(saveHostMode func(HostMode)) error {
	if isIPv6Forwarding(AllLinks) {
		return nil
	}
	names, err := listConfiguredLinks("ipv6")
	if err != nil {
		return err
	}
	mode := HostMode{HostLinks: []string{defaultLink}}
	for _, name := range append(names, "lo") {
		if !isIPv6Forwarding(name) {
			mode.HostLinks = append(mode.HostLinks, name)
		}
		if readSysctl("ipv6", name, "accept_ra") == "1" {
			mode.AdvertisedLinks = append(mode.AdvertisedLinks, name)
		}
	}
	saveHostMode(mode)
	// The write to all.forwarding deletes the advertised routes of every link whose accept_ra is not 2.
	err = setIPv6Sysctls(mode.AdvertisedLinks, "accept_ra", "2")
	if err == nil {
		err = setSysctl("ipv6", AllLinks, "forwarding", "1")
	}
	if restoreErr := mode.Restore(); restoreErr != nil {
		return errors.Join(err, restoreErr)
	}
	saveHostMode(HostMode{})
	return err
}

// Restore makes the links behave as hosts again: they accept router advertisements, and do not announce a router.
func (m HostMode) Restore() error {
	if err := setIPv6Sysctls(m.HostLinks, "forwarding", "0"); err != nil {
		return err
	}
	return setIPv6Sysctls(m.AdvertisedLinks, "accept_ra", "1")
}

func setIPv6Sysctls(names []string, key, value string) error {
	var errs []error
	for _, name := range names {
		errs = append(errs, setSysctl("ipv6", name, key, value))
	}
	return errors.Join(errs...)
}
