package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"

	"berth/internal/platform/fsutil"
	"berth/internal/resource/network/link"
	"berth/internal/resource/network/names"
	"berth/internal/resource/network/nftables"
)

// routingRecord is the host state that all pod networks share. It exists while any run has a network namespace, or a name has a
// virtual address.
type routingRecord struct {
	Range netip.Prefix `json:"range"`
	// Resolver is the loopback address to which the pods' DNS queries are redirected, if any.
	Resolver netip.Addr `json:"resolver,omitzero"`
	// Uplinks are the links on which Berth enabled forwarding.
	Uplinks []string `json:"uplinks,omitempty"`
	// MarkValidatedLinks are the links on which Berth enabled src_valid_mark.
	MarkValidatedLinks []string `json:"markValidatedLinks,omitempty"`
	// IPv6 is true while the host may have IPv6 routes or rules of this agent.
	IPv6 bool `json:"ipv6,omitempty"`
	// IPv6HostMode is set while global IPv6 forwarding is being enabled.
	IPv6HostMode link.HostMode `json:"ipv6HostMode,omitzero"`
}

func (s *routingRecord) gatewayAddress() netip.Addr { return s.Range.Addr().Next() }

// The callers of the Manager methods in this file must hold m.mu.

func (m *Manager) routingPath() string { return filepath.Join(m.allocations.dir, "shared.json") }

// loadRouting treats an unreadable record as missing. ensureRecovered rebuilds it.
func (m *Manager) loadRouting() {
	routing, err := fsutil.ReadJSON[routingRecord](m.routingPath())
	if err == nil {
		m.routing = routing
	} else if !errors.Is(err, fs.ErrNotExist) {
		m.opts.Log.Warn("network record is invalid; rebuilding it from the kernel", "path", m.routingPath(), "error", err)
		m.allocations.removeFile(m.routingPath())
	}
}

func (m *Manager) saveRouting(routing routingRecord) {
	m.allocations.writeFile(m.routingPath(), routing)
	m.routing = routing
	m.kernelInSync = false
}

func (m *Manager) deleteRouting() {
	m.allocations.removeFile(m.routingPath())
	m.routing = routingRecord{}
}

// allocateAddress returns a free address. It allocates round-robin, so a released address is reused as late as possible.
func (m *Manager) allocateAddress() (netip.Addr, error) {
	if !m.routing.Range.IsValid() {
		if err := m.claimRange(); err != nil {
			return netip.Addr{}, err
		}
	}
	used := map[netip.Addr]bool{}
	for _, r := range m.allocations.liveRuns() {
		used[r.Address] = true
	}
	for _, address := range m.names.Addresses {
		used[address] = true
	}
	for range 1 << (32 - m.routing.Range.Bits()) {
		m.lastAddress = m.lastAddress.Next()
		if !m.routing.Range.Contains(m.lastAddress.Next()) || !m.routing.gatewayAddress().Less(m.lastAddress) {
			m.lastAddress = m.routing.gatewayAddress().Next()
		}
		// A link without a record belongs to a namespace that was unmounted while its processes run.
		if !used[m.lastAddress] && !(link.PodNetwork{AgentID: m.opts.ID, Address: m.lastAddress}).HasLink() {
			return m.lastAddress, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("every address in %s is in use; set a larger [network] range", m.routing.Range)
}

func (m *Manager) claimRange() error {
	free, err := link.FindFreeRange(m.opts.Range, m.opts.ID)
	if err != nil {
		return err
	}
	m.saveRouting(routingRecord{Range: free})
	if err := link.ClaimRange(free); err != nil {
		// The route may belong to another agent that selected the same range concurrently, so teardown must not delete it.
		m.deleteRouting()
		return err
	}
	return nil
}

// ensureHostRouting installs the table and enables forwarding. If resolver is valid, DNS queries are redirected to it.
func (m *Manager) ensureHostRouting(resolver netip.Addr) error {
	if routing := m.routing; resolver.IsValid() && resolver != routing.Resolver {
		routing.Resolver = resolver
		m.saveRouting(routing)
	}
	if m.kernelInSync {
		return nil
	}
	return m.syncKernelState()
}

// syncKernelState makes the table, routes and forwarding sysctls match the records, regardless of their current state.
//
// Forwarding is enabled per link, behind a routing rule that discards packets that the table has not marked. After a
// ruleset flush those links therefore forward nothing. net.ipv4.ip_forward is not changed: Docker sets the FORWARD policy
// to DROP only if it finds that sysctl disabled, and reloading sysctl.conf would disable it again.
func (m *Manager) syncKernelState() error {
	m.kernelInSync = false
	links, err := link.ListNames()
	if err != nil {
		return err
	}
	otherAgents, err := m.table.ListOtherAgents()
	if err != nil {
		return err
	}
	routing := m.routing
	routing.Uplinks = nil
	var linksToEnable, bridges []string
	globalForwarding := link.IsForwarding(link.AllLinks)
	for _, name := range links {
		forwards := link.IsForwarding(name)
		if !forwards && (!globalForwarding || link.IsPodLink(name)) {
			linksToEnable = append(linksToEnable, name)
		}
		managed := !forwards || slices.Contains(m.routing.Uplinks, name) || slices.Contains(otherAgents.Uplinks, name)
		if managed && !globalForwarding && !link.IsPodLink(name) {
			routing.Uplinks = append(routing.Uplinks, name)
			if link.IsBridge(name) {
				bridges = append(bridges, name)
			}
		}
	}
	for _, name := range m.routing.Uplinks {
		if !slices.Contains(routing.Uplinks, name) {
			if err := link.RemoveForwardingFilter(name); err != nil {
				return err
			}
		}
	}
	if !slices.Equal(routing.Uplinks, m.routing.Uplinks) {
		m.saveRouting(routing)
	}

	config := nftables.Config{
		Range: routing.Range, Gateway: routing.gatewayAddress(), Resolver: routing.Resolver, Uplinks: routing.Uplinks, Bridges: bridges,
		NameServer: names.GetServerAddress(),
	}
	replyRoutes, err := m.syncTableAndRoutes(config)
	if err != nil {
		return err
	}
	if len(m.names.Addresses) > 0 {
		if err := m.syncVirtualRoutes(); err != nil {
			return err
		}
	}
	if err := m.syncMarkValidation(replyRoutes, otherAgents); err != nil {
		return err
	}
	for _, name := range routing.Uplinks {
		if err := link.AddForwardingFilter(name); err != nil {
			return err
		}
	}
	for _, name := range linksToEnable {
		if err := link.SetForwarding(name, true); err != nil {
			return err
		}
	}
	if err := m.syncIPv6(otherAgents); err != nil {
		return err
	}
	m.kernelInSync = true
	return nil
}

// teardownIfUnused reverts claimRange and syncKernelState if no run has a network namespace or may use a virtual address.
func (m *Manager) teardownIfUnused() error {
	if !m.routing.Range.IsValid() {
		return nil
	}
	for _, r := range m.allocations.liveRuns() {
		if !r.HostNetwork || len(m.names.Addresses) > 0 {
			return nil
		}
	}
	m.kernelInSync = false
	otherAgents, err := m.table.ListOtherAgents()
	if err != nil {
		return err
	}
	for _, name := range m.routing.Uplinks {
		if slices.Contains(otherAgents.Uplinks, name) {
			continue
		}
		if !link.IsForwarding(link.AllLinks) {
			err = link.SetForwarding(name, false)
		}
		if err == nil {
			err = link.RemoveForwardingFilter(name)
		}
		if err != nil {
			return err
		}
	}
	err = errors.Join(m.teardownIPv6(otherAgents), m.syncMarkValidation(nil, otherAgents),
		link.SyncVirtualRoutes(m.routing.Range, nil), m.deleteTableAndRoutes(m.routing.Range))
	if err != nil {
		return err
	}
	m.deleteRouting()
	return nil
}
