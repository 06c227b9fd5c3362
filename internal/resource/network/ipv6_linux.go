package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"berth/internal/resource/network/link"
	"berth/internal/resource/network/nftables"
)

var errIPv6Unsupported = errors.New("the kernel cannot route IPv6 for pods")

// requiresIPv6 reports whether the run publishes a port that has no IPv4 address.
func (r runRecord) requiresIPv6() bool {
	return slices.ContainsFunc(r.Ports, func(b portBinding) bool { return b.IP.Is6() })
}

// shouldEnableIPv6 reports whether a new run gets an IPv6 address. A run that publishes a port on IPv6 gets one even if the
// host has none yet, because DHCPv6 may complete after the launch.
func (r runRecord) shouldEnableIPv6(uplink link.Uplink) bool {
	if r.HostNetwork || uplink.MTU < link.MinIPv6MTU {
		return false
	}
	isDualStack := slices.ContainsFunc(r.Ports, func(b portBinding) bool { return b.DualStack })
	return r.requiresIPv6() || isDualStack && link.IsIPv6Enabled() || link.HasIPv6Address()
}

// The callers of the Manager methods in this file must hold m.mu.

func (m *Manager) hasIPv6Run() bool {
	for _, r := range m.allocations.liveRuns() {
		if r.IPv6Address.IsValid() {
			return true
		}
	}
	return false
}

// syncIPv6 is the IPv6 part of syncKernelState.
func (m *Manager) syncIPv6(otherAgents nftables.OtherAgents) error {
	if !m.hasIPv6Run() {
		return m.teardownIPv6(otherAgents)
	}
	err := m.installIPv6()
	if isUnsupported(err) {
		m.ipv6Unsupported = true
		return fmt.Errorf("%w: %w", errIPv6Unsupported, err)
	}
	return err
}

// isUnsupported reports whether err is the kernel's response to a request that needs a missing module.
func isUnsupported(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT)
}

func (m *Manager) installIPv6() error {
	forwarding, err := m.planIPv6Forwarding()
	if err != nil {
		return err
	}
	config := nftables.Config{
		Range: link.DeriveIPv6Range(m.opts.ID), Gateway: link.DeriveIPv6Address(m.opts.ID, m.routing.gatewayAddress()),
		Uplinks: forwarding.Uplinks,
		Bridges: slices.DeleteFunc(slices.Clone(forwarding.Uplinks), func(name string) bool { return !link.IsBridge(name) }),
	}
	if forwarding.Global {
		config.ExemptLinkPrefix = link.NamePrefix("")
	}
	if _, err := m.syncTableAndRoutes(config); err != nil {
		return err
	}
	return forwarding.Apply(m.saveIPv6HostMode)
}

// planIPv6Forwarding first restores the settings that an interrupted call of IPv6Forwarding.Apply has left changed.
func (m *Manager) planIPv6Forwarding() (link.IPv6Forwarding, error) {
	if mode := m.routing.IPv6HostMode; len(mode.HostLinks) > 0 {
		if err := mode.Restore(); err != nil {
			return link.IPv6Forwarding{}, err
		}
		m.saveIPv6HostMode(link.HostMode{})
	}
	return link.PlanIPv6Forwarding(m.hasPerLinkIPv6Forwarding())
}

func (m *Manager) saveIPv6HostMode(mode link.HostMode) {
	routing := m.routing
	routing.IPv6HostMode = mode
	m.saveRouting(routing)
}

// teardownIPv6 reverts installIPv6. It leaves forwarding enabled for another agent that uses it.
func (m *Manager) teardownIPv6(otherAgents nftables.OtherAgents) error {
	if !m.routing.IPv6 {
		return nil
	}
	forwarding, err := m.planIPv6Forwarding()
	if err == nil && !otherAgents.UsesIPv6 {
		err = forwarding.Revert()
	}
	if err == nil || isUnsupported(err) {
		err = m.deleteTableAndRoutes(link.DeriveIPv6Range(m.opts.ID))
	}
	if err != nil && !isUnsupported(err) {
		return err
	}
	routing := m.routing
	routing.IPv6 = false
	m.saveRouting(routing)
	return nil
}

// listAddresses returns the addresses that the run has.
func (r runRecord) listAddresses() []netip.Addr {
	if r.IPv6Address.IsValid() {
		return []netip.Addr{r.Address, r.IPv6Address}
	}
	return []netip.Addr{r.Address}
}
