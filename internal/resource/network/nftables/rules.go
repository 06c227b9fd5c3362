//go:build linux

package nftables

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Config holds the parameters of the rules for one address family, which is that of Range.
type Config struct {
	// LinkPrefix is the name prefix of the pod links.
	LinkPrefix string
	// Range contains the pod addresses and Gateway, which is the host's address on every pod link.
	Range   netip.Prefix
	Gateway netip.Addr
	// Resolver, if valid, is the loopback address to which DNS queries for Gateway are redirected.
	Resolver netip.Addr
	// NameServer is the loopback address of the name server in a pod. It must be set for IPv4, and only then.
	NameServer netip.Addr
	// Uplinks are the links that may forward only pod traffic. Bridges is the subset of them that are bridges.
	Uplinks, Bridges []string
	// ExemptLinkPrefix, if set, makes every link whose name lacks that prefix an uplink, including links that appear later.
	ExemptLinkPrefix string
	// ForwardMark is the fwmark bit to set on packets to and from pods.
	ForwardMark uint32
	// ReplyMarks are in order of precedence. ReplyMarkMask contains the bits of their marks.
	ReplyMarks    []ReplyMark
	ReplyMarkMask uint32
	// MetadataEndpoints are denied to the addresses in Elements.MetadataBlocked. Port 0 means every TCP port except DNS.
	MetadataEndpoints []netip.AddrPort
}

// ReplyMark gives the fwmark Mark to all packets of a connection to a published port that arrives on Link for Destination.
type ReplyMark struct {
	Link        string
	Destination netip.Prefix
	Mark        uint32
}

const dnsPort = 53

type chain struct {
	*nftables.Chain
	rules []rule
}

// Chain priorities. The kernel applies DNAT at priorityDstNAT and SNAT at prioritySrcNAT.
const (
	priorityRaw    = -300
	priorityDstNAT = -100
	priorityFilter = 0
	prioritySrcNAT = 100
)

func newBaseChain(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority, rules ...rule) chain {
	base := &nftables.Chain{Name: name, Type: kind, Hooknum: hook, Priority: &priority, Policy: new(nftables.ChainPolicyAccept)}
	return chain{base, rules}
}

// buildChains returns the table's chains. A jump target precedes the chains that refer to it.
//
// Two kinds of connection have a loopback address at one end and a pod at the other: from localhost to a published port,
// and from a pod to Resolver. The kernel routes such packets only with route_localnet, which would expose the host's
// loopback services after a ruleset flush. For IPv6 it never does. Instead, the loopback address is rewritten to Gateway
// for the routing decision.
func (c Config) buildChains(sets tableSets) []chain {
	localhost, loopback := c.getLoopback()
	var (
		fromPod      = matchLinkPrefix(expr.MetaKeyIIFNAME, expr.CmpOpEq, c.LinkPrefix)
		toPod        = matchLinkPrefix(expr.MetaKeyOIFNAME, expr.CmpOpEq, c.LinkPrefix)
		notLoopback  = matchLinkPrefix(expr.MetaKeyIIFNAME, expr.CmpOpNeq, "lo\x00")
		fromExternal = joinExprs(matchLinkPrefix(expr.MetaKeyIIFNAME, expr.CmpOpNeq, c.LinkPrefix), notLoopback)
		accept       = terminateRule(expr.VerdictAccept, "")
		drop         = terminateRule(expr.VerdictDrop, "")
		rejectRules  = c.buildRejectRules()
		hasDNAT      = matchConntrack(expr.CtKeySTATUS, statusDstNAT)
		doubleNAT    = joinExprs(matchConntrack(expr.CtKeySTATUS, statusSrcNAT), hasDNAT)
		podToGateway = joinExprs(fromPod, matchPrefix(source, loopback), matchAddress(destination, c.Gateway))
	)
	gotoIfReserved := func(condition rule, next string) []rule {
		action := joinExprs(condition, matchLocalDestination(), terminateRule(expr.VerdictGoto, next))
		return []rule{joinExprs(matchAddressPortIn(sets.reservedAt), action), joinExprs(matchPortIn(sets.reserved), action)}
	}
	// On older kernels, a lookup that races with a transaction can miss both the old and the new element. The repeated
	// lookup finds the new one.
	publish := slices.Repeat([]rule{
		joinExprs(matchAddressPortIn(sets.targetsAt), applyMappedDNAT(sets.targetsAt)),
		joinExprs(matchPortIn(sets.targets), applyMappedDNAT(sets.targets)),
	}, 2)

	names := c.buildNameRules(sets.names, fromPod, toPod)
	isolationChains, isolate := c.buildIsolationRules(sets.isolation, fromPod)

	incoming := slices.Concat([]rule{joinExprs(matchPrefix(destination, loopback), accept)}, names.dispatch, gotoIfReserved(nil, "publish"))
	restoreLoopback := []rule{joinExprs(podToGateway, matchReply(), rewriteAddress(destination, localhost))}
	var local []rule
	if c.Resolver.IsValid() {
		for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			query := joinExprs(fromPod, matchAddress(destination, c.Gateway), matchProtocol(protocol), matchPort(expr.CmpOpEq, dnsPort))
			incoming = append(incoming, joinExprs(query, applyNAT(expr.NATTypeDestNAT, c.Resolver)))
			local = append(local, joinExprs(query, applyNAT(expr.NATTypeSourceNAT, localhost)))
		}
		restoreLoopback = append(restoreLoopback, joinExprs(podToGateway, rewriteAddress(destination, c.Resolver)))
	}

	established := joinExprs(matchConntrack(expr.CtKeySTATE, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), accept)
	forward := slices.Concat([]rule{established}, isolate, []rule{
		joinExprs(hasDNAT, accept),
		joinExprs(fromPod, matchConntrack(expr.CtKeySTATE, expr.CtStateBitNEW), accept),
		joinExprs(fromPod, drop),
		joinExprs(toPod, drop),
	})
	for _, name := range c.Bridges { // With br_netfilter, bridged frames also traverse the forward hook.
		forward = append(forward, joinExprs(matchLink(expr.MetaKeyIIFNAME, name), matchLink(expr.MetaKeyOIFNAME, name), accept))
	}
	forward = append(forward, joinExprs(matchInputLinkIn(sets.uplinks), drop))
	if c.ExemptLinkPrefix != "" {
		forward = append(forward, joinExprs(matchLinkPrefix(expr.MetaKeyIIFNAME, expr.CmpOpNeq, c.ExemptLinkPrefix), drop))
	}
	markConnections, markPackets := c.buildReplyMarkRules(fromPod)

	return slices.Concat(names.chains, isolationChains, []chain{
		{&nftables.Chain{Name: "publish"}, slices.Concat(markConnections, publish, rejectRules)},
		{&nftables.Chain{Name: "publish-loopback"}, slices.Concat(
			[]rule{rewriteAddress(source, c.Gateway)}, publish, []rule{rewriteAddress(source, localhost)}, rejectRules)},

		newBaseChain("confine", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, priorityRaw, slices.Concat(
			[]rule{joinExprs(fromPod, matchSpoofedSource(sets.sources), drop)},
			names.admitQueries,
			[]rule{
				joinExprs(fromPod, matchPrefix(destination, loopback), drop),
				joinExprs(matchPrefix(source, c.Range), fromExternal, drop),
				joinExprs(matchPrefix(destination, c.Range), fromExternal, drop),
			},
			c.buildMetadataRules(sets))...),
		newBaseChain("incoming", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, priorityDstNAT, incoming...),
		newBaseChain("mask-incoming", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, priorityDstNAT+1, append(names.dropQueries,
			joinExprs(matchPrefix(destination, loopback), fromPod, rewriteAddress(destination, c.Gateway)))...),
		newBaseChain("arriving", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, priorityDstNAT+2, append([]rule{
			// An RST in reply to a SYN destroys the conntrack entry. If the RST is dropped, the client retransmits the SYN,
			// which is forwarded to the port's target at that time. A SYN that reuses the ports of a connection that a crash has
			// reset follows that connection's entry, until the entry is deleted with the run.
			joinExprs(fromPod, matchTCPRefusal(), hasDNAT, matchSourceIn(sets.stabilizing), drop),
			joinExprs(fromPod, setMark(c.ForwardMark, c.ForwardMark)),
			joinExprs(matchPrefix(destination, c.Range), setMark(c.ForwardMark, c.ForwardMark)),
		}, markPackets...)...),
		newBaseChain("local", nftables.ChainTypeNAT, nftables.ChainHookInput, prioritySrcNAT, local...),
		newBaseChain("unmask", nftables.ChainTypeFilter, nftables.ChainHookInput, prioritySrcNAT+1, restoreLoopback...),

		newBaseChain("transit", nftables.ChainTypeFilter, nftables.ChainHookForward, priorityFilter, forward...),

		// SNAT overwrites this source address later, so the rewrite does not affect the connections of other programs.
		newBaseChain("mask-outgoing", nftables.ChainTypeFilter, nftables.ChainHookOutput, priorityDstNAT-1,
			joinExprs(matchPrefix(source, loopback), doubleNAT, rewriteAddress(source, c.Gateway))),
		newBaseChain("outgoing", nftables.ChainTypeNAT, nftables.ChainHookOutput, priorityDstNAT,
			slices.Concat(names.dispatch, gotoIfReserved(matchAddress(source, localhost), "publish-loopback"), gotoIfReserved(nil, "publish"))...),
		newBaseChain("leaving", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, prioritySrcNAT, append(names.preserveSource,
			joinExprs(matchPrefix(source, c.Range), toPod, hasDNAT, applyNAT(expr.NATTypeSourceNAT, c.Gateway)),
			joinExprs(matchPrefix(source, c.Range), matchLinkPrefix(expr.MetaKeyOIFNAME, expr.CmpOpNeq, c.LinkPrefix),
				matchLinkPrefix(expr.MetaKeyOIFNAME, expr.CmpOpNeq, "lo\x00"), rule{&expr.Masq{}}))...),
	})
}

func (c Config) buildRejectRules() []rule {
	return []rule{rejectTCP(), rejectWithICMP(getFamily(c.Gateway))}
}

func (c Config) getLoopback() (localhost netip.Addr, loopback netip.Prefix) {
	if c.Gateway.Is6() {
		return netip.IPv6Loopback(), netip.PrefixFrom(netip.IPv6Loopback(), 128)
	}
	localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	return localhost, netip.PrefixFrom(localhost, 8).Masked()
}

// buildMetadataRules returns rules that do not depend on conntrack, so they also end a connection that was opened while the
// table was missing.
func (c Config) buildMetadataRules(sets tableSets) []rule {
	var rules []rule
	for _, endpoint := range c.MetadataEndpoints {
		if endpoint.Addr().Is6() != c.Gateway.Is6() {
			continue
		}
		port := matchPort(expr.CmpOpEq, endpoint.Port())
		if endpoint.Port() == 0 {
			port = matchPort(expr.CmpOpNeq, dnsPort)
		}
		rules = append(rules, joinExprs(
			matchAddress(destination, endpoint.Addr()), matchSourceIn(sets.metadataBlocked), matchProtocol(unix.IPPROTO_TCP), port,
			rule{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}))
	}
	return rules
}

// buildReplyMarkRules returns the rules that mark a new connection before DNAT, and those that copy that mark to its packets.
// Inbound packets need the mark too, for the reverse path check.
func (c Config) buildReplyMarkRules(fromPod rule) (markConnections, markPackets []rule) {
	var marks []uint32
	for _, reply := range slices.Backward(c.ReplyMarks) { // The last matching rule determines the mark.
		markConnections = append(markConnections, joinExprs(
			matchLink(expr.MetaKeyIIFNAME, reply.Link), matchPrefix(destination, reply.Destination), setConntrackMark(c.ReplyMarkMask, reply.Mark)))
		if slices.Contains(marks, reply.Mark) {
			continue
		}
		marks = append(marks, reply.Mark)
		copyMark := joinExprs(matchConntrackMark(c.ReplyMarkMask, reply.Mark), setMark(c.ReplyMarkMask, reply.Mark))
		markPackets = append(markPackets, joinExprs(fromPod, copyMark), joinExprs(matchPrefix(destination, c.Range), copyMark))
	}
	return markConnections, markPackets
}
