//go:build linux

package link

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"berth/internal/resource/network/names"
)

const loopbackIndex = 1

// SyncVirtualRoutes gives each of addresses a route, and deletes those of the other virtual addresses in podRange. The host's own
// connections are routed before DNAT applies, so the route of ClaimRange would fail them.
func SyncVirtualRoutes(podRange netip.Prefix, addresses []netip.Addr) error {
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{LinkIndex: loopbackIndex}, netlink.RT_FILTER_OIF)
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	exists := map[netip.Addr]bool{}
	for _, route := range routes {
		prefix := toPrefix(route.Dst)
		if !prefix.IsSingleIP() || !podRange.Contains(prefix.Addr()) {
			continue
		}
		exists[prefix.Addr()] = true
		if slices.Contains(addresses, prefix.Addr()) {
			continue
		}
		if err := netlink.RouteDel(newVirtualRoute(prefix.Addr())); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("delete route for %s: %w", prefix, err)
		}
	}
	for _, address := range addresses {
		if exists[address] {
			continue
		}
		if err := netlink.RouteAdd(newVirtualRoute(address)); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("add route for %s: %w", address, err)
		}
	}
	return nil
}

func newVirtualRoute(address netip.Addr) *netlink.Route {
	return &netlink.Route{Dst: toHostIPNet(address), LinkIndex: loopbackIndex, Scope: netlink.SCOPE_LINK, Protocol: unix.RTPROT_KERNEL}
}

// addNameServerRoute sends the pod's packets for the name server's loopback address to the host. The pod's namespace therefore needs
// neither a socket, which would conflict with a server of its own on port 53, nor connection tracking.
func addNameServerRoute(device netlink.Link, gateway netip.Addr) error {
	if err := setSysctl("ipv4", podLinkName, "route_localnet", "1"); err != nil {
		return err
	}
	return netlink.RouteAdd(&netlink.Route{
		Dst: toHostIPNet(names.GetServerAddress()), Table: unix.RT_TABLE_LOCAL,
		LinkIndex: device.Attrs().Index, Gw: gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK),
	})
}
