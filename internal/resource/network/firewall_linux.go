package network

import (
	"errors"
	"net/netip"
	"slices"

	"berth/internal/pod"
	"berth/internal/resource/network/iptables"
	"berth/internal/resource/network/link"
)

// OpenPort adds firewall rules that accept TCP connections to address, a listener of the agent, until closePort is
// called. If the agent is killed first, RunRepairLoop in the next agent deletes the rules.
func (m *Manager) OpenPort(address netip.AddrPort) (closePort func() error, err error) {
	m.mu.Lock()
	m.agentPorts = append(m.agentPorts, address)
	m.mu.Unlock()
	closePort = func() error {
		m.mu.Lock()
		m.agentPorts = slices.DeleteFunc(m.agentPorts, func(a netip.AddrPort) bool { return a == address })
		m.mu.Unlock()
		return m.firewall.PruneRules()
	}
	rules := buildAgentPortRules(address)
	if len(rules) > 0 {
		m.rulesNeeded.Notify()
	}
	if err := m.firewall.EnsureRules(rules); err != nil {
		return nil, errors.Join(err, closePort())
	}
	return closePort, nil
}

func buildAgentPortRules(address netip.AddrPort) []iptables.AcceptRule {
	ip := address.Addr().Unmap().WithZone("")
	if ip.IsUnspecified() {
		ip = netip.Addr{}
	}
	return iptables.NewPortRules(pod.TCP, ip, address.Port())
}

// buildAcceptRules returns the firewall rules that record requires. The caller must hold m.mu.
func (m *Manager) buildAcceptRules(record runRecord) []iptables.AcceptRule {
	switch {
	case record.IPv6Address.IsValid():
		prefix := link.NamePrefix(m.opts.ID)
		return slices.Concat(iptables.NewPodRules(prefix, m.routing.Range), iptables.NewPodRules(prefix, link.DeriveIPv6Range(m.opts.ID)))
	case !record.HostNetwork:
		return iptables.NewPodRules(link.NamePrefix(m.opts.ID), m.routing.Range)
	case record.OpenFirewall:
		return iptables.NewAllowAllRules()
	}
	var rules []iptables.AcceptRule
	for _, b := range record.Ports {
		rules = append(rules, iptables.NewPortRules(b.Protocol, b.IP, b.Port)...)
	}
	return rules
}

func (m *Manager) listDesiredRules() ([]iptables.AcceptRule, error) {
	var rules []iptables.AcceptRule
	err := m.withLock(func() error {
		hasPodRules := map[bool]bool{} // by whether the run has IPv6
		for _, r := range m.allocations.liveRuns() {
			hasIPv6 := r.IPv6Address.IsValid()
			if r.HostNetwork || !hasPodRules[hasIPv6] {
				rules = append(rules, m.buildAcceptRules(r)...)
			}
			hasPodRules[hasIPv6] = hasPodRules[hasIPv6] || !r.HostNetwork
		}
		for _, address := range m.agentPorts {
			rules = append(rules, buildAgentPortRules(address)...)
		}
		return nil
	})
	return rules, err
}
