//go:build linux

package nftables

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// VirtualPort is a port of a virtual IPv4 address. If Protocol is zero, it stands for all ports that have no entry of their own.
type VirtualPort struct {
	Address  netip.Addr
	Protocol uint8
	Number   uint16
}

// NameTargets maps virtual ports to the destinations of new connections. The zero value refuses them, and port 0 keeps their port.
type NameTargets map[VirtualPort]netip.AddrPort

// nameSets exist only for IPv4.
type nameSets struct {
	addresses, addressTargets, portTargets, hairpins *nftables.Set
}

func newNameSets(table *nftables.Table, firstID uint32) *nameSets {
	address := nftables.TypeIPAddr
	port := nftables.MustConcatSetType(address, nftables.TypeInetProto, nftables.TypeInetService)
	target := nftables.MustConcatSetType(address, nftables.TypeInetService)
	return &nameSets{
		addresses:      &nftables.Set{Table: table, ID: firstID, Name: "names", KeyType: address},
		addressTargets: &nftables.Set{Table: table, ID: firstID + 1, Name: "name-targets", KeyType: address, IsMap: true, DataType: address},
		portTargets:    &nftables.Set{Table: table, ID: firstID + 2, Name: "name-ports", KeyType: port, IsMap: true, DataType: target},
		hairpins:       &nftables.Set{Table: table, ID: firstID + 3, Name: "hairpins", KeyType: nftables.MustConcatSetType(address, address)},
	}
}

func (s *nameSets) addElements(found elementSet, elements Elements) {
	for port, target := range elements.Names {
		address := port.Address.AsSlice()
		found[element{set: s.addresses, key: string(address)}] = true
		switch {
		case !target.IsValid():
		case port.Protocol == 0:
			found[element{s.addressTargets, string(address), string(target.Addr().AsSlice())}] = true
		default:
			found[element{s.portTargets, encodePortKey(port.Address, port.Protocol, port.Number), encodeTarget(target)}] = true
		}
	}
	for _, address := range elements.Hairpins {
		found[element{set: s.hairpins, key: AddressPair{address, address}.encodeKey()}] = true
	}
}

// nameRules are the fragments that the chains need for names. They are empty for IPv6.
type nameRules struct {
	chains []chain
	// dispatch precedes the rules for published ports, and preserveSource the SNAT of connections between pods.
	dispatch, preserveSource []rule
	// admitQueries precedes the rule that drops a pod's packets for loopback addresses, and dropQueries follows DNAT.
	admitQueries, dropQueries []rule
}

func (c Config) buildNameRules(sets *nameSets, fromPod, toPod rule) nameRules {
	if sets == nil {
		return nameRules{}
	}
	const chainName = "forward-name"
	// The lookups are repeated for the same reason as those of published ports.
	forward := slices.Repeat([]rule{
		joinExprs(matchAddressPortIn(sets.portTargets), applyMappedDNAT(sets.portTargets)),
		joinExprs(matchDestinationIn(sets.addressTargets),
			rule{&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(nftables.TableFamilyIPv4), RegAddrMin: register0}}),
	}, 2)
	toNameServer := joinExprs(matchAddress(destination, c.NameServer), fromPod)
	rules := nameRules{
		chains:   []chain{{&nftables.Chain{Name: chainName}, append(forward, c.buildRejectRules()...)}},
		dispatch: []rule{joinExprs(matchDestinationIn(sets.addresses), terminateRule(expr.VerdictGoto, chainName))},
		preserveSource: []rule{
			joinExprs(toPod, matchPairIn(sets.hairpins, false), applyNAT(expr.NATTypeSourceNAT, c.Gateway)),
			joinExprs(toPod, matchOriginalDestination(c.Range), terminateRule(expr.VerdictAccept, "")),
		},
		// While no name server redirects a query, it must not reach a resolver on the host. The client then retransmits it.
		dropQueries: []rule{joinExprs(toNameServer, matchConntrackUnset(expr.CtKeySTATUS, statusDstNAT), terminateRule(expr.VerdictDrop, ""))},
	}
	for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
		rules.admitQueries = append(rules.admitQueries,
			joinExprs(toNameServer, matchProtocol(protocol), matchPort(expr.CmpOpEq, dnsPort), terminateRule(expr.VerdictAccept, "")))
	}
	return rules
}
