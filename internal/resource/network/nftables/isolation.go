//go:build linux

package nftables

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// AddressPair identifies the connections from one pod to another.
type AddressPair struct{ Source, Destination netip.Addr }

func (p AddressPair) encodeKey() string {
	return string(slices.Concat(p.Source.AsSlice(), p.Destination.AsSlice()))
}

// Isolation restricts the connections of pods. A pair that maps to false is denied, except through a published port. A pod that is
// the Source of a pair that maps to true can connect only to the destinations of such pairs, and to the name server.
type Isolation map[AddressPair]bool

type isolationSets struct {
	denied, confined, allowed *nftables.Set
}

func newIsolationSets(table *nftables.Table, address nftables.SetDatatype, firstID uint32) isolationSets {
	pair := nftables.MustConcatSetType(address, address)
	return isolationSets{
		denied:   &nftables.Set{Table: table, ID: firstID, Name: "isolated", KeyType: pair},
		confined: &nftables.Set{Table: table, ID: firstID + 1, Name: "internal", KeyType: address},
		allowed:  &nftables.Set{Table: table, ID: firstID + 2, Name: "internal-peers", KeyType: pair},
	}
}

func (s isolationSets) addElements(found elementSet, isolation Isolation, isIPv6 bool) {
	for pair, isAllowed := range isolation {
		switch {
		case pair.Source.Is6() != isIPv6:
		case isAllowed:
			found[element{set: s.confined, key: string(pair.Source.AsSlice())}] = true
			found[element{set: s.allowed, key: pair.encodeKey()}] = true
		default:
			found[element{set: s.denied, key: pair.encodeKey()}] = true
		}
	}
}

// buildIsolationRules returns the chains that protect the host, and the rules for the first packet of a forwarded connection.
func (c Config) buildIsolationRules(sets isolationSets, fromPod rule) (chains []chain, forward []rule) {
	const refuseChain = "refuse"
	var (
		refuse       = terminateRule(expr.VerdictGoto, refuseChain)
		accept       = terminateRule(expr.VerdictAccept, "")
		fromConfined = joinExprs(fromPod, matchSourceIn(sets.confined))
	)
	input := []rule{joinExprs(fromConfined, matchReply(), accept)}
	if c.NameServer.IsValid() {
		nameServer := netip.PrefixFrom(c.NameServer, c.NameServer.BitLen())
		input = append(input, joinExprs(fromConfined, matchOriginalDestination(nameServer), accept))
	}
	input = append(input, joinExprs(fromConfined, refuse))
	chains = []chain{
		{&nftables.Chain{Name: refuseChain}, c.buildRejectRules()},
		newBaseChain("isolate", nftables.ChainTypeFilter, nftables.ChainHookInput, priorityFilter, input...),
	}
	return chains, []rule{
		joinExprs(fromPod, matchPairIn(sets.denied, false), matchOriginalDestination(c.Range), refuse),
		joinExprs(fromConfined, matchPairIn(sets.allowed, true), refuse),
	}
}
