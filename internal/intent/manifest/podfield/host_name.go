package podfield

import (
	"net/netip"

	"berth/internal/intent/manifest/yamlnode"
)

const (
	// MaxHostnameLength is the limit of the kernel.
	MaxHostnameLength   = 64
	maxDomainNameLength = 253
)

// HostPattern matches a token that is safe in /etc/hosts and resolv.conf: it has no whitespace or comment character.
var HostPattern = yamlnode.NewPattern(`^[A-Za-z0-9_.-]+$`)

// ParseHostname returns the host name of a pod, or "" if value is missing.
func ParseHostname(value yamlnode.Value) string {
	return value.LimitLength(MaxHostnameLength).Match(HostPattern, "a host name")
}

// ParseDomainName returns a required name that is safe in /etc/hosts and resolv.conf.
func ParseDomainName(value yamlnode.Value) string {
	return value.Required().LimitLength(maxDomainNameLength).Match(HostPattern, "a host name")
}

// ParseIP returns a required IP address in canonical form.
func ParseIP(value yamlnode.Value) string {
	text := value.Required().Text()
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" {
		value.Errorf("%s is not an IP address", yamlnode.Quote(text))
	}
	return address.String()
}
