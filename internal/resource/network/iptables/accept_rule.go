//go:build linux

package iptables

import (
	"net/netip"
	"slices"
	"strconv"

	"berth/internal/pod"
)

// chain is a built-in chain of the filter table.
type chain int

const (
	chainInput chain = iota
	chainForward
	chainOutput
	chainInput6
	chainForward6
	chainOutput6
	chainCount
)

func (c chain) builtinName() string {
	return [...]string{"INPUT", "FORWARD", "OUTPUT", "INPUT", "FORWARD", "OUTPUT"}[c]
}

func (c chain) isIPv6() bool { return c >= chainInput6 }

// filterRules returns the rules that belong to c, without duplicates.
func (c chain) filterRules(rules []AcceptRule) []AcceptRule {
	var filtered []AcceptRule
	for _, a := range rules {
		if a.chain == c && !slices.ContainsFunc(filtered, a.hasSameKey) {
			filtered = append(filtered, a)
		}
	}
	return filtered
}

// AcceptRule is one iptables rule with the target ACCEPT.
type AcceptRule struct {
	chain chain
	// key identifies the rule within its chain and determines matchArgs. It is the suffix of the rule's comment.
	key       string
	matchArgs []string
	// appendLast places the rule at the end of the chain, where it overrides only the chain policy.
	appendLast bool
}

func (a AcceptRule) hasSameKey(other AcceptRule) bool {
	return a.chain == other.chain && a.key == other.key
}

// NewPodRules returns the rules that accept forwarded traffic to and from pod links, leaving its filtering to Berth's
// nftables table. Pods can reach only the DNS resolver and the host ports that accept traffic from any source.
// linkPrefix is the name prefix of the pod links, and addresses is the pod address range of one family.
func NewPodRules(linkPrefix string, addresses netip.Prefix) []AcceptRule {
	input, forward, output := chainInput, chainForward, chainOutput
	if addresses.Addr().Is6() {
		input = chainInput6
		forward = chainForward6
		output = chainOutput6
	}
	return []AcceptRule{
		{chain: forward, key: "from-pods", matchArgs: []string{"-i", linkPrefix + "+"}},
		{chain: forward, key: "to-pods", matchArgs: []string{"-o", linkPrefix + "+"}},
		{chain: input, key: "from-pods", matchArgs: []string{
			"-i", linkPrefix + "+", "-m", "conntrack", "--ctstate", "ESTABLISHED,RELATED,DNAT",
		}},
		// Match by address: after DNAT, OUTPUT still sees the output interface of the original destination.
		{chain: output, key: "to-" + addresses.String(), matchArgs: []string{"-d", addresses.String()}},
	}
}

// NewPortRules returns the rules that accept connections to a host port, and their replies. The zero address matches all
// IPv4 and IPv6 addresses. A loopback address needs no rule.
func NewPortRules(protocol pod.Protocol, address netip.Addr, port uint16) []AcceptRule {
	if address.IsLoopback() {
		return nil
	}
	number := strconv.Itoa(int(port))
	key := number + "/" + string(protocol)
	inputArgs := []string{"-p", string(protocol), "--dport", number}
	outputArgs := []string{"-p", string(protocol), "--sport", number, "-m", "conntrack", "--ctstate", "ESTABLISHED"}
	if address.IsValid() {
		key += "@" + address.String()
		inputArgs = append(inputArgs, "-d", address.String())
		outputArgs = append(outputArgs, "-s", address.String())
	}
	var rules []AcceptRule
	if !address.Is6() {
		rules = append(rules,
			AcceptRule{chain: chainInput, key: key, matchArgs: inputArgs},
			AcceptRule{chain: chainOutput, key: key, matchArgs: outputArgs})
	}
	if !address.Is4() {
		rules = append(rules,
			AcceptRule{chain: chainInput6, key: key, matchArgs: inputArgs},
			AcceptRule{chain: chainOutput6, key: key, matchArgs: outputArgs})
	}
	return rules
}

// NewAllowAllRules returns the rules that konlet appended: accept all IPv4 TCP, UDP and ICMP in INPUT and FORWARD.
func NewAllowAllRules() []AcceptRule {
	var rules []AcceptRule
	for _, protocol := range []string{"tcp", "udp", "icmp"} {
		for _, c := range []chain{chainInput, chainForward} {
			rules = append(rules, AcceptRule{chain: c, key: "all-" + protocol, matchArgs: []string{"-p", protocol}, appendLast: true})
		}
	}
	return rules
}
