package network

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/resource/network/conntrack"
	"berth/internal/resource/network/iptables"
	"berth/internal/resource/network/link"
	"berth/internal/resource/network/names"
	"berth/internal/resource/network/nftables"
	"berth/internal/resource/network/resolvconf"
)

// platformState is the Linux-specific state of a Manager.
type platformState struct {
	firewall  *iptables.Firewall
	conntrack *conntrack.Client
	// hasPerLinkIPv6Forwarding is a field so that tests can select the method for older kernels.
	hasPerLinkIPv6Forwarding func() bool
	// rulesNeeded wakes RunRepairLoop when the Manager starts to manage host state.
	rulesNeeded syncutil.Notifier
	// runRestored makes RunRepairLoop add the firewall rules of a restored record.
	runRestored syncutil.Notifier

	// Manager.mu guards the remaining fields.

	table   *nftables.Table
	routing routingRecord
	// recovered is true once routing is loaded and the records have been compared with the kernel.
	recovered bool
	// ipv6Unsupported is true once the kernel has rejected the IPv6 rules.
	ipv6Unsupported bool
	// kernelInSync is true while the kernel state is known to match routing and the allocation store.
	kernelInSync bool
	// routeApplied contains the pods whose last Route call completed.
	routeApplied map[pod.Name]bool
	// lastAddress is the most recently allocated pod address.
	lastAddress netip.Addr
	names       nameRecord
	// namesApplied is true while the host is known to match names. zone is the last one that was published, or nil.
	namesApplied bool
	zone         *names.Zone
	// agentPorts are the ports that OpenPort has opened for the agent.
	agentPorts []netip.AddrPort
}

func newPlatformState(m *Manager) platformState {
	return platformState{
		firewall:     iptables.New(m.opts.ID, filepath.Join(m.allocations.dir, "firewall"), m.listDesiredRules, m.opts.Log),
		conntrack:    new(conntrack.Client),
		rulesNeeded:  syncutil.NewNotifier(),
		runRestored:  syncutil.NewNotifier(),
		table:        nftables.New(m.opts.ID),
		routeApplied: map[pod.Name]bool{},

		hasPerLinkIPv6Forwarding: link.HasPerLinkIPv6Forwarding,
	}
}

// Attach creates the network of run, reserves its ports and adds firewall rules for them. It does not affect the pod's
// other runs: published ports are forwarded to run only after Route. A port conflict is a retryable error. If the first
// Attach of a run fails, it removes everything that it created.
func (m *Manager) Attach(ctx context.Context, run pod.RunID, spec *pod.Spec) (Attachment, error) {
	if err := ctx.Err(); err != nil {
		return Attachment{}, err
	}
	requested, err := newRunRecord(spec)
	if err != nil {
		return Attachment{}, err
	}
	alreadyAttached := false
	err = m.withLock(func() error {
		r, ok := m.allocations.pods[run.Pod].Runs[run.RunNumber]
		alreadyAttached = ok && !r.Released
		return nil
	})
	if err == nil && !alreadyAttached {
		err = m.checkPortsAvailable(run.Pod, requested.Ports)
	}
	if err != nil {
		return Attachment{}, err
	}
	attachment, err := m.attachRun(run, spec, requested)
	if err != nil && !alreadyAttached {
		detachErr := m.Detach(run)
		if errors.Is(err, errIPv6Unsupported) && detachErr == nil && !requested.requiresIPv6() {
			m.opts.Log.Warn("pod networks get no IPv6; run berth doctor", "error", err)
			return m.Attach(ctx, run, spec) // This call allocates no IPv6 address.
		}
		return Attachment{}, errors.Join(err, detachErr)
	}
	return attachment, err
}

func (m *Manager) attachRun(run pod.RunID, spec *pod.Spec, record runRecord) (Attachment, error) {
	uplink := link.FindUplink()
	resolver, err := readHostResolver(spec.HostNetwork)
	if err != nil {
		return Attachment{}, err
	}
	enableIPv6 := record.shouldEnableIPv6(uplink)
	var rules []iptables.AcceptRule
	var gateway netip.Addr
	err = m.withLock(func() error {
		record, err = m.reserveRun(run, record, uplink.Address, enableIPv6, func(r *runRecord) { m.setNameservers(r, resolver, spec.DNS) })
		if err != nil {
			return err
		}
		rules = m.buildAcceptRules(record)
		gateway = m.routing.gatewayAddress()
		return nil
	})
	if err != nil {
		return Attachment{}, err
	}
	if len(rules) > 0 {
		m.rulesNeeded.Notify()
	}

	attachment := Attachment{Address: record.Address, HostAddress: uplink.Address}
	var background errgroup.Group
	background.Go(func() error { return m.firewall.EnsureRules(rules) })
	hostGateway := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if record.HostNetwork {
		attachment.Hosts, err = readOptionalFile("/etc/hosts")
		if err := m.withLock(m.syncNames); err != nil {
			m.opts.Log.Warn("cannot route the names of other pods", "pod", run.Pod, "error", err) // The host's network needs no nftables.
		}
	} else {
		podNetwork := m.newPodNetwork(run, record)
		attachment.Namespace = podNetwork.NamespacePath
		hostGateway = gateway
		if attachment.HostAddress.IsLoopback() {
			attachment.HostAddress = gateway
		}
		var loopback netip.Addr
		resolver, loopback = resolver.RewriteForPod(gateway, record.IPv6Address.IsValid())
		attachment.Hosts, err = resolvconf.BuildBaseHosts(record.Address, cmp.Or(spec.Hostname, string(run.Pod)), names.FormatPodName(run.Pod))
		if record.IPv6Address.IsValid() && uplink.Address.IsLoopback() {
			attachment.Hosts = resolvconf.AppendIPv6Metadata(attachment.Hosts)
		}
		background.Go(func() error {
			return m.withLock(func() error { return errors.Join(m.ensureHostRouting(loopback), m.syncNames()) })
		})
		err = errors.Join(err, podNetwork.Create(gateway, uplink.MTU))
	}
	if err := errors.Join(err, background.Wait()); err != nil {
		return Attachment{}, err
	}
	attachment.Hosts, err = resolvconf.ExtendHosts(attachment.Hosts, replaceHostGateway(spec.HostAliases, hostGateway))
	if err != nil {
		return Attachment{}, err
	}
	dns := spec.DNS
	if record.Internal { // The run can reach no other server.
		dns.Replace = true
		dns.Nameservers = []string{names.GetServerAddress().String()}
	}
	attachment.ResolvConf, err = resolver.Render(dns)
	return attachment, err
}

// replaceHostGateway returns a copy of aliases that has address in place of pod.HostGateway.
func replaceHostGateway(aliases []pod.HostAlias, address netip.Addr) []pod.HostAlias {
	aliases = slices.Clone(aliases)
	for i := range aliases {
		if aliases[i].IP == pod.HostGateway {
			aliases[i].IP = address.String()
		}
	}
	return aliases
}

// setNameservers sets the Nameservers of record, which must have its addresses. The caller must hold m.mu.
func (m *Manager) setNameservers(record *runRecord, hostResolver resolvconf.Resolver, dns pod.DNS) {
	if !record.HostNetwork && !record.Internal {
		resolver, _ := hostResolver.RewriteForPod(m.routing.gatewayAddress(), record.IPv6Address.IsValid())
		record.Nameservers = slices.DeleteFunc(resolver.ListServers(dns), func(server netip.Addr) bool {
			return server.IsLoopback() || server.IsUnspecified()
		})
	}
}

// reserveRun allocates an address for run and stores record. If run already has a record, it returns that record instead.
// complete sets the fields that depend on the addresses. The caller must hold m.mu.
func (m *Manager) reserveRun(
	run pod.RunID, record runRecord, hostAddress netip.Addr, enableIPv6 bool, complete func(*runRecord),
) (runRecord, error) {
	if existing, ok := m.allocations.pods[run.Pod].Runs[run.RunNumber]; ok && !existing.Released {
		return existing, nil
	}
	_, err := m.allocations.filterUnreserved(run.Pod, record.Ports)
	if err != nil {
		return record, err
	}
	if record.HostNetwork {
		record.Address = hostAddress
	} else {
		record.Address, err = m.allocateAddress()
		if err != nil {
			return record, err
		}
	}
	if enableIPv6 && (!m.ipv6Unsupported || record.requiresIPv6()) {
		record.IPv6Address = link.DeriveIPv6Address(m.opts.ID, record.Address)
		if routing := m.routing; !routing.IPv6 {
			routing.IPv6 = true
			m.saveRouting(routing)
		}
	}
	complete(&record)
	add := func(p *podRecord) { p.Runs[run.RunNumber] = record }
	if !record.HostNetwork && !m.kernelInSync {
		// ensureHostRouting writes the whole table, concurrently with the creation of the link.
		m.allocations.updatePod(run.Pod, add)
		return record, nil
	}
	return record, m.updatePodAndTable(run.Pod, add)
}

func (m *Manager) namespacesDir() string { return filepath.Join(m.allocations.dir, "namespaces") }

func (m *Manager) newPodNetwork(run pod.RunID, record runRecord) link.PodNetwork {
	path := filepath.Join(m.namespacesDir(), run.String())
	return link.PodNetwork{AgentID: m.opts.ID, NamespacePath: path, Address: record.Address, IPv6Address: record.IPv6Address}
}

func readHostResolver(hostNetwork bool) (resolvconf.Resolver, error) {
	text, err := readOptionalFile("/etc/resolv.conf")
	if err != nil || hostNetwork {
		return resolvconf.ParseResolver(text), err
	}
	upstream, err := readOptionalFile("/run/systemd/resolve/resolv.conf")
	return resolvconf.ParseResolver(text).ResolveStubUpstream(resolvconf.ParseResolver(upstream)), err
}

func readOptionalFile(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}
