//go:build linux

package link

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// MinIPv6MTU is the MTU below which the kernel disables IPv6 on a link.
const MinIPv6MTU = 1280

// DeriveIPv6Range returns the unique local /64 of the agent with the given id, which is fdbe:ID::/64.
func DeriveIPv6Range(id string) netip.Prefix {
	address := [16]byte{0xfd, 0xbe}
	decoded, _ := hex.DecodeString(id) // An ID is eight hex digits.
	copy(address[2:6], decoded)
	return netip.PrefixFrom(netip.AddrFrom16(address), 64)
}

// DeriveIPv6Address returns the address in DeriveIPv6Range(id) whose last 32 bits are ipv4. Every address of the IPv4 range
// therefore has an IPv6 counterpart, which needs no allocation of its own.
func DeriveIPv6Address(id string, ipv4 netip.Addr) netip.Addr {
	address := DeriveIPv6Range(id).Addr().As16()
	copy(address[12:], ipv4.AsSlice())
	return netip.AddrFrom16(address)
}

// IsIPv6Enabled reports whether the kernel has IPv6 and enables it on new links.
func IsIPv6Enabled() bool { return readSysctl("ipv6", defaultLink, "disable_ipv6") == "0" }

// HasIPv6Address reports whether a link other than a pod link has an IPv6 address with global scope.
func HasIPv6Address() bool {
	const scopeColumn, nameColumn, globalScope = 3, 5, "00"
	text, _ := os.ReadFile("/proc/thread-self/net/if_inet6") // The file does not exist without IPv6.
	for line := range strings.Lines(string(text)) {
		columns := strings.Fields(line)
		if len(columns) > nameColumn && columns[scopeColumn] == globalScope && !IsPodLink(columns[nameColumn]) {
			return true
		}
	}
	return false
}

// configureIPv6 configures one end of the link, before it is up. Neither end gets a link-local address or uses neighbor
// discovery, so the link works at once, needs no firewall rule for ICMPv6, and a pod cannot advertise routes to the host.
func (p PodNetwork) configureIPv6(name string) error {
	if !p.IPv6Address.IsValid() {
		return setSysctl("ipv6", name, "disable_ipv6", "1")
	}
	const addressGenerationNone = "1"
	return errors.Join(
		setSysctl("ipv6", name, "addr_gen_mode", addressGenerationNone),
		setSysctl("ipv6", name, "accept_ra", "0"),
		setSysctl("ipv6", name, "accept_redirects", "0"),
		setSysctl("ipv6", name, "disable_ipv6", "0"),
	)
}

func (p PodNetwork) addHostIPv6(device netlink.Link, gateway netip.Addr) error {
	if !p.IPv6Address.IsValid() {
		return nil
	}
	return errors.Join(
		setSysctl("ipv6", device.Attrs().Name, forceForwarding, "1"),
		addIPv6Endpoint(device, DeriveIPv6Address(p.AgentID, gateway), p.IPv6Address, p.Address),
	)
}

func (p PodNetwork) addPodIPv6(device netlink.Link, gateway netip.Addr) error {
	if !p.IPv6Address.IsValid() {
		return nil
	}
	ipv6Gateway := DeriveIPv6Address(p.AgentID, gateway)
	if err := addIPv6Endpoint(device, p.IPv6Address, ipv6Gateway, gateway); err != nil {
		return err
	}
	return netlink.RouteAdd(&netlink.Route{LinkIndex: device.Attrs().Index, Gw: ipv6Gateway.AsSlice()})
}

// addIPv6Endpoint gives device the address local, and a route and a permanent neighbor entry for peer.
func addIPv6Endpoint(device netlink.Link, local, peer, peerIPv4 netip.Addr) error {
	index := device.Attrs().Index
	err := errors.Join(
		netlink.AddrAdd(device, &netlink.Addr{IPNet: toHostIPNet(local), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE}),
		netlink.NeighSet(&netlink.Neigh{
			LinkIndex: index, State: netlink.NUD_PERMANENT, IP: peer.AsSlice(), HardwareAddr: deriveHardwareAddress(peerIPv4),
		}),
		netlink.RouteAdd(&netlink.Route{LinkIndex: index, Dst: toHostIPNet(peer)}),
	)
	if err != nil {
		return fmt.Errorf("add address %s: %w", local, err)
	}
	return nil
}
