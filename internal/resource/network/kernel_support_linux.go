package network

import (
	"net/netip"

	"berth/internal/resource/network/conntrack"
	"berth/internal/resource/network/link"
	"berth/internal/resource/network/nftables"
)

// MissingFeatures names the kernel modules and options that pod networks need and that the kernel lacks.
type MissingFeatures struct {
	// Required are needed by every pod network.
	Required []string
	// IPv6 are needed for IPv6. The list is empty if the host has IPv6 disabled.
	IPv6 []string
}

// ProbeKernel tries each feature in a scratch network namespace, so it also finds modules that the kernel loads on demand.
// It needs root, and does not change the host's network.
func ProbeKernel() (MissingFeatures, error) {
	var missing MissingFeatures
	hasIPv6 := link.IsIPv6Enabled()
	err := link.RunInScratchNamespace(func() {
		if link.ProbeVeth() != nil {
			missing.Required = append(missing.Required, "veth")
		}
		if conntrack.Probe() != nil {
			missing.Required = append(missing.Required, "nf_conntrack_netlink")
		}
		missing.Required = append(missing.Required, probeFamily(netip.MustParsePrefix("198.18.0.0/20"), "CONFIG_IP_MULTIPLE_TABLES")...)
		if hasIPv6 {
			missing.IPv6 = probeFamily(link.DeriveIPv6Range(""), "CONFIG_IPV6_MULTIPLE_TABLES")
		}
	})
	return missing, err
}

func probeFamily(podRange netip.Prefix, routingRulesOption string) []string {
	missing := nftables.ListMissingModules(podRange.Addr())
	if link.ProbeRoutingRules(podRange) != nil {
		missing = append(missing, routingRulesOption)
	}
	return missing
}
