//go:build linux

package link

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The bounds of the prefix length of a pod address range.
const (
	MinPrefixBits = 12
	MaxPrefixBits = 29
)

// DefaultPrefixBits is the prefix length of a range that FindFreeRange selects.
const DefaultPrefixBits = 20

// Uplink describes the host's outbound interface.
type Uplink struct {
	// Address is an IPv4 address. It is 127.0.0.1 if the host has no other.
	Address netip.Addr
	MTU     int
}

// FindUplink returns the link of the IPv4 default route. It falls back to the first link that is up and has an IPv4 address,
// then to the MTU of the IPv6 default route, and then to loopback.
func FindUplink() Uplink {
	// A route lookup sends no packet. The addresses are reserved for documentation, so only a default route matches them.
	if uplink, found := lookupUplink(netip.AddrFrom4([4]byte{203, 0, 113, 255})); found && uplink.Address.Is4() {
		return uplink
	}
	names, _ := ListNames() // On error, fall back to loopback.
	for _, name := range slices.DeleteFunc(names, IsPodLink) {
		device, err := netlink.LinkByName(name)
		if err != nil || device.Attrs().RawFlags&unix.IFF_LOWER_UP == 0 {
			continue
		}
		if addresses, _ := netlink.AddrList(device, netlink.FAMILY_V4); len(addresses) > 0 {
			address, _ := netip.AddrFromSlice(addresses[0].IP.To4())
			return Uplink{address, device.Attrs().MTU}
		}
	}
	ipv6Uplink, _ := lookupUplink(netip.MustParseAddr("3fff::1"))
	return Uplink{netip.AddrFrom4([4]byte{127, 0, 0, 1}), cmp.Or(ipv6Uplink.MTU, 1500)}
}

// lookupUplink returns the source address and the MTU of the route to destination.
func lookupUplink(destination netip.Addr) (Uplink, bool) {
	routes, err := netlink.RouteGet(destination.AsSlice())
	if err != nil || len(routes) == 0 {
		return Uplink{}, false
	}
	device, err := netlink.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return Uplink{}, false
	}
	address, _ := netip.AddrFromSlice(routes[0].Src)
	linkMTU := device.Attrs().MTU
	return Uplink{address.Unmap(), min(cmp.Or(routes[0].MTU, linkMTU), linkMTU)}, true
}

// IsLocalAddress reports whether the kernel delivers packets for address locally.
func IsLocalAddress(address netip.Addr) bool {
	routes, err := netlink.RouteGet(address.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

// IsBridge reports whether the named link is a bridge.
func IsBridge(name string) bool {
	device, err := netlink.LinkByName(name)
	return err == nil && device.Type() == "bridge"
}

// FindFreeRange returns configured, or an error if it overlaps a host route. If configured is the zero value, it selects a
// free /20 in 198.18.0.0/15, which is reserved for benchmarking and therefore outside the default VPC, Docker and
// Kubernetes ranges. The agent id determines the first candidate.
func FindFreeRange(configured netip.Prefix, id string) (netip.Prefix, error) {
	if configured.IsValid() && (!configured.Addr().Is4() || configured.Bits() < MinPrefixBits || configured.Bits() > MaxPrefixBits) {
		return configured, fmt.Errorf("[network] range %s: use an IPv4 range from /%d to /%d", configured, MinPrefixBits, MaxPrefixBits)
	}
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return configured, fmt.Errorf("list routes: %w", err)
	}
	var routedPrefixes []netip.Prefix
	for _, route := range routes {
		// Skip the default route and the two /1 routes with which a VPN overrides it: they overlap every range.
		if prefix, err := netip.ParsePrefix(route.Dst.String()); err == nil && prefix.Bits() > 1 {
			routedPrefixes = append(routedPrefixes, prefix)
		}
	}
	if configured.IsValid() {
		if i := slices.IndexFunc(routedPrefixes, configured.Overlaps); i >= 0 {
			return configured, fmt.Errorf("[network] range %s overlaps the host route to %s; choose another", configured, routedPrefixes[i])
		}
		return configured.Masked(), nil
	}
	const choices = 32
	first := crc32.ChecksumIEEE([]byte(id)) % choices
	for i := range uint32(choices) {
		n := byte((first + i) % choices)
		candidate := netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18 + n/16, n % 16 * 16, 0}), DefaultPrefixBits)
		if !slices.ContainsFunc(routedPrefixes, candidate.Overlaps) {
			return candidate, nil
		}
	}
	return configured, errors.New("every /20 in the default pod range 198.18.0.0/15 overlaps a host route; set [network] range")
}

// ClaimRange adds an unreachable route for prefix. The route marks the range as used for other programs, and keeps packets
// for unallocated addresses on the host. The error matches fs.ErrExist if the route exists.
func ClaimRange(prefix netip.Prefix) error {
	if err := netlink.RouteAdd(newRangeRoute(prefix)); err != nil {
		return fmt.Errorf("add route for %s: %w", prefix, err)
	}
	return nil
}

// ReleaseRange deletes the route that ClaimRange added, if it exists.
func ReleaseRange(prefix netip.Prefix) error {
	if err := netlink.RouteDel(newRangeRoute(prefix)); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("delete route for %s: %w", prefix, err)
	}
	return nil
}

// FindClaimedRange returns the narrowest range that ClaimRange has added and that contains the IPv4 address, or the zero value.
func FindClaimedRange(address netip.Addr) (netip.Prefix, error) {
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Type: unix.RTN_UNREACHABLE}, netlink.RT_FILTER_TYPE)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("list routes: %w", err)
	}
	var claimed netip.Prefix
	for _, route := range routes {
		if prefix := toPrefix(route.Dst); prefix.Contains(address) && prefix.Bits() >= max(MinPrefixBits, claimed.Bits()) {
			claimed = prefix
		}
	}
	return claimed, nil
}

func newRangeRoute(prefix netip.Prefix) *netlink.Route {
	return &netlink.Route{Dst: toIPNet(prefix), Type: unix.RTN_UNREACHABLE}
}
