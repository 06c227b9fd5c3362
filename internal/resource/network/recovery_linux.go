package network

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/resource/network/link"
	"berth/internal/resource/network/nftables"
)

// ensureRecovered loads the routing record, and corrects the records from the kernel: a file may have been truncated or
// deleted, or be stale after a failed write. The mounted namespaces identify the runs. The caller must hold m.mu.
func (m *Manager) ensureRecovered() error {
	if m.recovered {
		return nil
	}
	m.loadRouting()
	m.loadNames()
	names, err := fsutil.ListNames(m.namespacesDir())
	if err != nil {
		return err
	}
	var runs []pod.RunID
	for _, name := range names {
		if run, ok := pod.ParseRunID(name); ok && m.newPodNetwork(run, runRecord{}).IsMounted() {
			runs = append(runs, run)
		}
	}
	if len(runs) > 0 {
		elements, err := m.table.ReadElements()
		if err != nil {
			return err
		}
		for _, run := range runs {
			if err := m.recoverRun(run, elements); err != nil {
				return err
			}
		}
	}
	if err := m.recoverRouting(); err != nil {
		return err
	}
	m.recovered = true
	return nil
}

// recoverRun rebuilds the record of run if it has none, and records that run is routed if elements forward a port to it.
func (m *Manager) recoverRun(run pod.RunID, elements nftables.Elements) error {
	stored := m.allocations.pods[run.Pod]
	record, exists := stored.Runs[run.RunNumber]
	if !exists {
		podNetwork, err := m.newPodNetwork(run, record).ReadAddresses()
		if err != nil {
			return err
		}
		if !podNetwork.Address.IsValid() {
			return nil
		}
		record = runRecord{
			Address: podNetwork.Address, IPv6Address: podNetwork.IPv6Address, Incomplete: true,
			BlockMetadata: slices.Contains(elements.MetadataBlocked, podNetwork.Address),
		}
		m.releaseStaleRuns(record.Address)
	}
	ports, stabilizing := record.findRoutedPorts(elements.Ports)
	// The name of a Compose service also leads to a run that is not routed, so a name counts only if the record is lost.
	hasName := slices.Contains(slices.Collect(maps.Values(elements.Names)), netip.AddrPortFrom(record.Address, 0))
	isRouted := len(ports) > 0 || !exists && hasName
	if exists && (!isRouted || stored.RoutedRun == run.RunNumber) {
		return nil
	}
	if !exists {
		record.Ports = ports
	}
	m.allocations.updatePod(run.Pod, func(p *podRecord) {
		p.Runs[run.RunNumber] = record
		if isRouted {
			p.RoutedRun = run.RunNumber
			p.Stabilizing = stabilizing
		}
	})
	return nil
}

// releaseStaleRuns marks the records that name address as released, so that their Detach spares the run that has it now.
func (m *Manager) releaseStaleRuns(address netip.Addr) {
	for run, r := range m.allocations.liveRuns() {
		if r.Address == address {
			r.Released = true
			m.allocations.updatePod(run.Pod, func(p *podRecord) { p.Runs[run.RunNumber] = r })
		}
	}
}

// findRoutedPorts is the inverse of buildPortTargets.
func (r runRecord) findRoutedPorts(targets nftables.PortTargets) (ports []portBinding, stabilizing bool) {
	for port, target := range targets {
		if !slices.Contains(r.listAddresses(), target.Addr()) || port.IPv6 && !port.IP.IsValid() {
			continue
		}
		binding := portBinding{Protocol: pod.TCP, IP: port.IP, Port: port.Number, ContainerPort: target.Port()}
		if port.Protocol == unix.IPPROTO_UDP {
			binding.Protocol = pod.UDP
		}
		ipv6Target := targets[nftables.Port{Protocol: port.Protocol, IPv6: true, Number: port.Number}]
		binding.DualStack = !port.IP.IsValid() && ipv6Target.IsValid()
		ports = append(ports, binding)
		stabilizing = target.Stabilizing
	}
	return ports, stabilizing
}

// recoverRouting makes the routing record cover the virtual addresses and the runs that have a pod network.
func (m *Manager) recoverRouting() error {
	var address netip.Addr
	for _, virtualAddress := range m.names.Addresses {
		address = virtualAddress
	}
	for _, r := range m.allocations.liveRuns() {
		if !r.HostNetwork {
			address = r.Address
		}
	}
	if !address.IsValid() {
		return nil
	}
	routing := m.routing
	if !routing.Range.Contains(address) {
		claimed, err := link.FindClaimedRange(address)
		if err != nil {
			return err
		}
		routing = routingRecord{Range: cmp.Or(claimed, m.opts.Range.Masked(), netip.PrefixFrom(address, link.DefaultPrefixBits).Masked())}
		resolver, _ := readHostResolver(false) // An error leaves the default, 127.0.0.1.
		_, routing.Resolver = resolver.RewriteForPod(routing.gatewayAddress(), false)
	}
	filteredLinks, _ := link.ListFilteredLinks() // On error, the stored list applies.
	for _, name := range filteredLinks {
		if !slices.Contains(routing.Uplinks, name) {
			routing.Uplinks = append(routing.Uplinks, name)
		}
	}
	routing.IPv6 = routing.IPv6 || m.hasIPv6Run()
	if routing.Range != m.routing.Range || routing.IPv6 != m.routing.IPv6 || len(routing.Uplinks) != len(m.routing.Uplinks) {
		m.saveRouting(routing)
	}
	return nil
}

// RestoreRun completes the record of run from spec if the record was lost, and otherwise does nothing. A run on the host
// network has no namespace to be found by, so it gets a record only if it has a process or the caller knows that it exists.
func (m *Manager) RestoreRun(run pod.RunID, spec *pod.Spec, isKnownToExist bool) error {
	return m.withLock(func() error {
		stored, exists := m.allocations.pods[run.Pod].Runs[run.RunNumber]
		isLost := !exists && spec.HostNetwork && (isKnownToExist || len(listRunProcesses(run)) > 0)
		if !isLost && (!stored.Incomplete || stored.Released) {
			return nil
		}
		record, err := newRunRecord(spec)
		if err != nil {
			return err
		}
		record.Address = stored.Address
		record.IPv6Address = stored.IPv6Address
		if isLost {
			record.Address = link.FindUplink().Address
		}
		resolver, _ := readHostResolver(spec.HostNetwork) // After an error, the name server forwards to the libc default.
		m.setNameservers(&record, resolver, spec.DNS)
		m.namesApplied = false
		m.rulesNeeded.Notify()
		m.runRestored.Notify()
		return m.updatePodAndTable(run.Pod, func(p *podRecord) { p.Runs[run.RunNumber] = record })
	})
}
