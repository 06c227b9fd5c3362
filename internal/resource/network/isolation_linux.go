package network

import (
	"slices"

	"berth/internal/pod"
	"berth/internal/resource/network/nftables"
)

// buildIsolation returns the restrictions that follow from the Compose networks of the runs.
func (s *allocationStore) buildIsolation() nftables.Isolation {
	members := map[pod.Name][]runRecord{}
	for _, r := range s.liveRuns() {
		if len(r.Networks) > 0 {
			members[r.Application] = append(members[r.Application], r)
		}
	}
	isolation := nftables.Isolation{}
	for _, runs := range members {
		for _, client := range runs {
			for _, server := range runs {
				sharesNetwork := slices.ContainsFunc(client.Networks, func(name string) bool { return slices.Contains(server.Networks, name) })
				if sharesNetwork && !client.Internal {
					continue
				}
				isolation[nftables.AddressPair{Source: client.Address, Destination: server.Address}] = sharesNetwork
				if client.IPv6Address.IsValid() && server.IPv6Address.IsValid() {
					isolation[nftables.AddressPair{Source: client.IPv6Address, Destination: server.IPv6Address}] = sharesNetwork
				}
			}
		}
	}
	return isolation
}
