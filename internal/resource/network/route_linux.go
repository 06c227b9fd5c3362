package network

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"berth/internal/pod"
	"berth/internal/resource/network/conntrack"
	"berth/internal/resource/network/link"
	"berth/internal/resource/network/nftables"
)

// Route atomically forwards new connections on all published ports and names of the named pod to run runNumber. If runNumber is zero,
// they are refused. Established TCP connections stay with their run, and UDP flows move. A repeated call is a no-op.
func (m *Manager) Route(name pod.Name, runNumber int) error {
	return m.routePorts(name, runNumber, false)
}

// RouteStabilizing is like Route, for use while a standby run exists. It drops the run's RST replies to SYNs, so the
// client retransmits. If the run has crashed, the retransmission reaches the run that is routed next.
func (m *Manager) RouteStabilizing(name pod.Name, runNumber int) error {
	return m.routePorts(name, runNumber, true)
}

func (m *Manager) routePorts(name pod.Name, runNumber int, stabilizing bool) error {
	var ports nftables.PortTargets
	var movedNames nftables.NameTargets
	err := m.withLock(func() error {
		podState, exists := m.allocations.pods[name]
		if r, ok := podState.Runs[runNumber]; runNumber != 0 && (!ok || r.Released) {
			return fmt.Errorf("route to run %d: %w", runNumber, ErrNotAttached)
		}
		if !exists || podState.RoutedRun == runNumber && podState.Stabilizing == stabilizing && m.routeApplied[name] {
			return nil
		}
		delete(m.routeApplied, name)
		previousNames := m.buildNameTargets()
		if err := m.updatePodAndTable(name, func(podState *podRecord) { podState.setRoute(runNumber, stabilizing) }); err != nil {
			return err
		}
		movedNames = findMovedTargets(previousNames, m.buildNameTargets())
		// Include the ports of every live run, to also delete the flows of ports that are no longer published.
		ports = nftables.PortTargets{}
		for _, r := range podState.liveRuns() {
			for port := range r.buildPortTargets(false) {
				ports[port] = nftables.Target{}
			}
		}
		maps.Copy(ports, m.allocations.pods[name].buildPortTargets())
		if len(ports) == 0 || m.kernelInSync {
			return nil
		}
		return m.syncKernelState()
	})
	if err != nil || ports == nil {
		return err
	}
	if err := errors.Join(m.deleteStaleUDPFlows(ports), m.deleteStaleNameFlows(movedNames)); err != nil {
		return err
	}
	return m.withLock(func() error {
		m.routeApplied[name] = true
		return nil
	})
}

func (p *podRecord) setRoute(runNumber int, stabilizing bool) {
	if previous, exists := p.Runs[p.RoutedRun]; exists && runNumber != 0 {
		previous.Superseded = true
		p.Runs[p.RoutedRun] = previous
	}
	if routed, exists := p.Runs[runNumber]; exists {
		routed.Superseded = false
		p.Runs[runNumber] = routed
	}
	p.RoutedRun = runNumber
	p.Stabilizing = stabilizing
}

// findStandbyRun returns the number of the run that can take over from the routed one, or zero.
func (p podRecord) findStandbyRun() int {
	standby := 0
	for runNumber, r := range p.liveRuns() {
		if p.Stabilizing && r.Superseded {
			standby = max(standby, runNumber)
		}
	}
	return standby
}

// updatePodAndTable applies mutate to the pod's record, and then updates its elements in the table. The caller must hold m.mu.
func (m *Manager) updatePodAndTable(name pod.Name, mutate func(*podRecord)) error {
	before := m.addNameElements(m.allocations.pods[name].buildElements(m.opts.ID))
	m.allocations.updatePod(name, mutate)
	return m.updateTable(before, m.addNameElements(m.allocations.pods[name].buildElements(m.opts.ID)))
}

// updateTable replaces the elements before with after. The caller must hold m.mu.
func (m *Manager) updateTable(before, after nftables.Elements) error {
	switch {
	case before.IsEqual(after), !m.routing.Range.IsValid():
		return nil
	case m.kernelInSync && m.table.UpdateElements(before, after) == nil:
		return nil
	default: // The table is new, was modified externally, or was written by a previous agent process.
		return m.syncKernelState()
	}
}

// buildPortTargets returns the pod's entries in the table. A reserved port without a routed run gets the zero target, which
// refuses connections, unless a run on the host network may be listening on it.
func (p podRecord) buildPortTargets() nftables.PortTargets {
	ports := nftables.PortTargets{}
	for _, r := range p.liveRuns() {
		if r.HostNetwork {
			clear(ports)
			break
		}
		for port := range r.buildPortTargets(false) {
			ports[port] = nftables.Target{}
		}
	}
	if r := p.Runs[p.RoutedRun]; !r.Released {
		maps.Copy(ports, r.buildPortTargets(p.Stabilizing))
	}
	return ports
}

// buildElements returns the pod's elements in the tables.
func (p podRecord) buildElements(agentID string) nftables.Elements {
	elements := nftables.Elements{Ports: p.buildPortTargets(), IPv6Sources: map[string]netip.Addr{}}
	for runNumber, r := range p.liveRuns() {
		// A superseded run still receives the SYNs that were translated just before the switch.
		if !r.HostNetwork && (r.Superseded && p.RoutedRun != 0 || p.Stabilizing && runNumber == p.RoutedRun) {
			elements.Stabilizing = append(elements.Stabilizing, r.listAddresses()...)
		}
		if r.IPv6Address.IsValid() {
			elements.IPv6Sources[link.PodNetwork{AgentID: agentID, Address: r.Address}.HostLinkName()] = r.IPv6Address
		}
		if r.BlockMetadata {
			elements.MetadataBlocked = append(elements.MetadataBlocked, r.listAddresses()...)
		}
	}
	slices.SortFunc(elements.MetadataBlocked, netip.Addr.Compare)
	slices.SortFunc(elements.Stabilizing, netip.Addr.Compare)
	return elements
}

// buildElements returns the elements of all pods.
func (s *allocationStore) buildElements(agentID string) nftables.Elements {
	all := nftables.Elements{Ports: nftables.PortTargets{}, IPv6Sources: map[string]netip.Addr{}}
	for _, p := range s.pods {
		elements := p.buildElements(agentID)
		maps.Copy(all.Ports, elements.Ports)
		maps.Copy(all.IPv6Sources, elements.IPv6Sources)
		all.Stabilizing = append(all.Stabilizing, elements.Stabilizing...)
		all.MetadataBlocked = append(all.MetadataBlocked, elements.MetadataBlocked...)
	}
	return all
}

// buildPortTargets returns the entries that route the run's published ports to it, in the families in which it has an address.
func (r runRecord) buildPortTargets(stabilizing bool) nftables.PortTargets {
	if r.HostNetwork {
		return nil
	}
	ports := nftables.PortTargets{}
	for _, b := range r.Ports {
		for _, port := range b.listTablePorts() {
			address := r.Address
			if port.IPv6 {
				address = r.IPv6Address
			}
			if address.IsValid() {
				ports[port] = nftables.Target{AddrPort: netip.AddrPortFrom(address, b.ContainerPort), Stabilizing: stabilizing}
			}
		}
	}
	return ports
}

// listTablePorts returns one port for each address family on which b is published.
func (b portBinding) listTablePorts() []nftables.Port {
	port := nftables.Port{Protocol: b.getProtocolNumber(), IPv6: b.IP.Is6(), IP: b.IP, Number: b.Port}
	if b.DualStack {
		return []nftables.Port{port, {Protocol: port.Protocol, IPv6: true, Number: b.Port}}
	}
	return []nftables.Port{port}
}

func (b portBinding) getProtocolNumber() uint8 {
	if b.Protocol == pod.UDP {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}

// deleteStaleUDPFlows deletes the conntrack entries of UDP flows whose destination differs from the target in ports. An
// active flow never expires. It removes the non-UDP entries from ports.
func (m *Manager) deleteStaleUDPFlows(ports nftables.PortTargets) error {
	maps.DeleteFunc(ports, func(port nftables.Port, _ nftables.Target) bool { return port.Protocol != unix.IPPROTO_UDP })
	if len(ports) == 0 {
		return nil
	}
	isLocal := map[netip.Addr]bool{}
	return m.conntrack.DeleteFlows(func(flow conntrack.Flow) conntrack.Action {
		destination := flow.Original.Destination
		port := nftables.Port{Protocol: flow.Original.Protocol, IPv6: destination.Is6(), IP: destination, Number: flow.Original.DestinationPort}
		target, published := ports[port]
		if !published {
			port.IP = netip.Addr{}
			target, published = ports[port]
		}
		if !published || target.AddrPort == netip.AddrPortFrom(flow.Reply.Source, flow.Reply.SourcePort) {
			return conntrack.Keep
		}
		if _, cached := isLocal[destination]; !cached {
			isLocal[destination] = link.IsLocalAddress(destination)
		}
		if !isLocal[destination] {
			return conntrack.Keep
		}
		return conntrack.DeleteByReply
	})
}
