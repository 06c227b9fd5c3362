//go:build !linux

package network

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/resource/network/winfirewall"
)

// platformState has what the firewall needs. On other systems than Linux, every pod uses the host network.
type platformState struct {
	agentPorts   []netip.AddrPort
	portsChanged syncutil.Notifier

	firewallMu sync.Mutex
	firewall   *winfirewall.Firewall
}

func newPlatformState(*Manager) platformState {
	return platformState{portsChanged: syncutil.NewNotifier()}
}

// Attach reserves the declared ports of run, so that no other pod can declare them.
func (m *Manager) Attach(_ context.Context, run pod.RunID, spec *pod.Spec) (Attachment, error) {
	if !spec.HostNetwork {
		return Attachment{}, errdefs.Permanent(errors.New("a pod network namespace requires Linux; set hostNetwork: true"))
	}
	r, err := newRunRecord(spec)
	if err != nil {
		return Attachment{}, err
	}
	r.Address = findHostAddress()
	return Attachment{Address: r.Address, HostAddress: r.Address}, m.withLock(func() error {
		if _, err := m.allocations.filterUnreserved(run.Pod, r.Ports); err != nil {
			return err
		}
		m.allocations.updatePod(run.Pod, func(p *podRecord) { p.Runs[run.RunNumber] = r })
		m.portsChanged.Notify()
		return nil
	})
}

// findHostAddress returns the first global unicast IPv4 address of the host, or 127.0.0.1 if there is none.
func findHostAddress() netip.Addr {
	addresses, _ := net.InterfaceAddrs() // On error, fall back to loopback.
	for _, address := range addresses {
		if p, err := netip.ParsePrefix(address.String()); err == nil && p.Addr().Is4() && p.Addr().IsGlobalUnicast() {
			return p.Addr()
		}
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

func (m *Manager) ensureRecovered() error { return nil }

// RestoreRun is a no-op. A run whose record is lost keeps its ports, because it has bound them.
func (m *Manager) RestoreRun(pod.RunID, *pod.Spec, bool) error { return nil }

// Route is a no-op, because pods on the host network bind their ports directly.
func (m *Manager) Route(pod.Name, int) error { return nil }

// RouteStabilizing is a no-op, like Route.
func (m *Manager) RouteStabilizing(pod.Name, int) error { return nil }

// HasConnections returns errors.ErrUnsupported.
func (m *Manager) HasConnections(pod.RunID) (bool, error) { return false, errors.ErrUnsupported }

// Detach releases the ports of run.
func (m *Manager) Detach(run pod.RunID) error {
	defer m.closeUnusedPorts()
	return m.withLock(func() error {
		m.allocations.updatePod(run.Pod, func(p *podRecord) { delete(p.Runs, run.RunNumber) })
		return nil
	})
}

// OpenPort allows connections to a TCP port of the agent until closePort is called.
func (m *Manager) OpenPort(address netip.AddrPort) (closePort func() error, err error) {
	setOpen := func(isOpen bool) error {
		return m.withLock(func() error {
			m.agentPorts = slices.DeleteFunc(m.agentPorts, func(other netip.AddrPort) bool { return other == address })
			if isOpen {
				m.agentPorts = append(m.agentPorts, address)
			}
			m.portsChanged.Notify()
			return nil
		})
	}
	return func() error {
		defer m.closeUnusedPorts()
		return setOpen(false)
	}, setOpen(true)
}

// closeUnusedPorts does not leave the work to RunRepairLoop unless it fails, because an uninstall does not run that loop.
func (m *Manager) closeUnusedPorts() {
	if m.syncFirewall(context.Background()) != nil {
		m.portsChanged.Notify()
	}
}
