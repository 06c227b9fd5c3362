//go:build linux

package link

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// ReadAddresses returns p with the addresses that Create gave it. It reads them from the host end of the link, which the
// pod cannot change. Address is the zero value if the link no longer exists.
func (p PodNetwork) ReadAddresses() (PodNetwork, error) {
	podNamespace, err := netns.GetFromPath(p.NamespacePath)
	if err != nil {
		return p, err
	}
	defer podNamespace.Close()
	devices, err := netlink.LinkList() // The dump assigns an ID to each peer namespace.
	if err != nil {
		return p, fmt.Errorf("list links: %w", err)
	}
	namespaceID, err := netlink.GetNetNsIdByFd(int(podNamespace))
	if err != nil {
		return p, fmt.Errorf("get the ID of namespace %s: %w", p.NamespacePath, err)
	}
	for _, device := range devices {
		if attrs := device.Attrs(); namespaceID < 0 || attrs.NetNsID != namespaceID || !IsPodLink(attrs.Name) {
			continue
		}
		addresses, err := netlink.AddrList(device, unix.AF_UNSPEC)
		if err != nil {
			return p, fmt.Errorf("list the addresses of link %s: %w", device.Attrs().Name, err)
		}
		hasIPv6 := false
		for _, address := range addresses {
			hasIPv6 = hasIPv6 || DeriveIPv6Range(p.AgentID).Contains(toPrefix(address.IPNet).Addr())
			if peer := toPrefix(address.Peer).Addr(); peer.Is4() {
				p.Address = peer
			}
		}
		if hasIPv6 {
			p.IPv6Address = DeriveIPv6Address(p.AgentID, p.Address)
		}
	}
	return p, nil
}

// RunInScratchNamespace calls operation on a thread in a new network namespace, which is deleted afterwards.
func RunInScratchNamespace(operation func()) error {
	return runOnOwnThread(func(netns.NsHandle) error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("create network namespace: %w", err)
		}
		operation()
		return nil
	})
}

// ProbeVeth creates a veth pair. Call it only within RunInScratchNamespace.
func ProbeVeth() error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = "probe0"
	veth := netlink.NewVeth(attrs)
	veth.PeerName = "probe1"
	return netlink.LinkAdd(veth)
}

// ProbeRoutingRules adds a routing rule for the address family of podRange. Call it only within RunInScratchNamespace.
func ProbeRoutingRules(podRange netip.Prefix) error {
	return addForwardingFilter(getFamily(podRange), "probe0")
}
