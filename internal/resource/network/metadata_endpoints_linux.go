package network

import (
	"net/netip"
	"strings"
)

// listMetadataEndpoints returns the endpoints that Spec.BlockMetadata denies, where port 0 means every TCP port except DNS.
// They are Google's two addresses, and configuredHost if it is an IP address with an optional port.
func listMetadataEndpoints(configuredHost string) []netip.AddrPort {
	endpoints := []netip.AddrPort{netip.MustParseAddrPort("169.254.169.254:0"), netip.MustParseAddrPort("[fd20:ce::254]:0")}
	configured, err := netip.ParseAddrPort(configuredHost)
	if err != nil {
		address, _ := netip.ParseAddr(strings.Trim(configuredHost, "[]")) // A host name yields the zero value.
		configured = netip.AddrPortFrom(address, 0)
	}
	if address := configured.Addr().Unmap().WithZone(""); address.IsValid() && !address.IsLoopback() {
		endpoints = append(endpoints, netip.AddrPortFrom(address, configured.Port()))
	}
	return endpoints
}
