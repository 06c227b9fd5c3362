package network

import (
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"berth/internal/pod"
	"berth/internal/resource/network/conntrack"
	"berth/internal/resource/network/nftables"
)

// addNameElements returns elements with those that depend on several pods. The caller must hold m.mu.
func (m *Manager) addNameElements(elements nftables.Elements) nftables.Elements {
	elements.Names = m.buildNameTargets()
	elements.Isolation = m.allocations.buildIsolation()
	if len(elements.Names) > 0 {
		for _, r := range m.allocations.liveRuns() {
			if !r.HostNetwork {
				elements.Hairpins = append(elements.Hairpins, r.Address)
			}
		}
		slices.SortFunc(elements.Hairpins, netip.Addr.Compare)
	}
	return elements
}

// buildNameTargets gives a Service that selects several pods to the first, in name order, that has a routed run. The caller must
// hold m.mu.
func (m *Manager) buildNameTargets() nftables.NameTargets {
	if len(m.names.Addresses) == 0 {
		return nil
	}
	targets := nftables.NameTargets{}
	for _, address := range m.names.Addresses {
		targets[nftables.VirtualPort{Address: address}] = netip.AddrPort{}
	}
	hasTarget := map[netip.Addr]bool{}
	for _, name := range slices.Sorted(maps.Keys(m.names.Pods)) {
		run, found := m.allocations.pods[name].findNamedRun()
		if !found {
			continue
		}
		if address, exists := m.names.Addresses[formatPodKey(name)]; exists && !run.HostNetwork {
			targets[nftables.VirtualPort{Address: address}] = netip.AddrPortFrom(run.Address, 0)
		}
		for _, service := range run.Services {
			address, exists := m.names.Addresses[formatServiceKey(m.names.Pods[name].Application, service)]
			if exists && !hasTarget[address] {
				hasTarget[address] = true
				m.addServiceTargets(targets, address, service, run)
			}
		}
	}
	return targets
}

func (m *Manager) addServiceTargets(targets nftables.NameTargets, address netip.Addr, service pod.Service, run runRecord) {
	if len(service.Ports) == 0 && !run.HostNetwork {
		targets[nftables.VirtualPort{Address: address}] = netip.AddrPortFrom(run.Address, 0)
	}
	for _, port := range service.Ports {
		protocol := portBinding{Protocol: port.Protocol}.getProtocolNumber()
		target := netip.AddrPortFrom(m.replaceLoopback(run.Address), port.TargetPort)
		targets[nftables.VirtualPort{Address: address, Protocol: protocol, Number: port.Port}] = target
	}
}

// replaceLoopback returns the address at which pods reach a host whose own is address. The caller must hold m.mu.
func (m *Manager) replaceLoopback(address netip.Addr) netip.Addr {
	if address.IsLoopback() && m.routing.Range.IsValid() {
		return m.routing.gatewayAddress()
	}
	return address
}

// findNamedRun returns the run that receives new connections to the pod's names. That is the routed run. As in Docker, a
// Compose service is also reachable before it is healthy, since its health may depend on a peer that connects to it.
func (p podRecord) findNamedRun() (runRecord, bool) {
	if run, exists := p.Runs[p.RoutedRun]; exists && !run.Released {
		return run, true
	}
	for _, runNumber := range slices.Sorted(maps.Keys(p.Runs)) {
		if run := p.Runs[runNumber]; !run.Released && len(run.Networks) > 0 {
			return run, true
		}
	}
	return runRecord{}, false
}

// findMovedTargets returns the entries of after that may have UDP flows to another target.
func findMovedTargets(before, after nftables.NameTargets) nftables.NameTargets {
	moved := nftables.NameTargets{}
	for port, target := range before {
		if target.IsValid() && target != after[port] && port.Protocol != unix.IPPROTO_TCP {
			moved[port] = after[port]
		}
	}
	return moved
}

// deleteStaleNameFlows deletes the conntrack entries of UDP flows whose destination differs from their entry in targets.
func (m *Manager) deleteStaleNameFlows(targets nftables.NameTargets) error {
	if len(targets) == 0 {
		return nil
	}
	return m.conntrack.DeleteFlows(func(flow conntrack.Flow) conntrack.Action {
		original := flow.Original
		actual := netip.AddrPortFrom(flow.Reply.Source, flow.Reply.SourcePort)
		port := nftables.VirtualPort{Address: original.Destination, Protocol: original.Protocol, Number: original.DestinationPort}
		target, found := targets[port]
		if !found {
			target, found = targets[nftables.VirtualPort{Address: original.Destination}]
			target = netip.AddrPortFrom(target.Addr(), original.DestinationPort)
		}
		if !found || original.Protocol != unix.IPPROTO_UDP || target == actual {
			return conntrack.Keep
		}
		return conntrack.DeleteByReply
	})
}
