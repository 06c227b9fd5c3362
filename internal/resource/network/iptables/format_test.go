//go:build linux

package iptables

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/internal/pod"
)

// TestFormat_RuleComments pins the rule comments, by which an upgraded agent identifies its existing rules.
func TestFormat_RuleComments(t *testing.T) {
	firewall := New("0000000a", "", nil, nil)
	var actual []string
	for _, rule := range slices.Concat(
		NewPodRules("bt0000000a", netip.MustParsePrefix("198.18.0.0/20")),
		NewPortRules(pod.TCP, netip.Addr{}, 80),
		NewPortRules(pod.UDP, netip.MustParseAddr("192.0.2.1"), 53),
		NewPortRules(pod.TCP, netip.MustParseAddr("127.0.0.1"), 81),
		NewAllowAllRules(),
	) {
		command := "iptables"
		if rule.chain.isIPv6() {
			command = "ip6tables"
		}
		actual = append(actual, command+" "+rule.chain.builtinName()+" "+firewall.commentPrefix+rule.key)
	}
	expected := []string{
		"iptables FORWARD berth-0000000a:from-pods",
		"iptables FORWARD berth-0000000a:to-pods",
		"iptables INPUT berth-0000000a:from-pods",
		"iptables OUTPUT berth-0000000a:to-198.18.0.0/20",
		"iptables INPUT berth-0000000a:80/tcp",
		"iptables OUTPUT berth-0000000a:80/tcp",
		"ip6tables INPUT berth-0000000a:80/tcp",
		"ip6tables OUTPUT berth-0000000a:80/tcp",
		"iptables INPUT berth-0000000a:53/udp@192.0.2.1",
		"iptables OUTPUT berth-0000000a:53/udp@192.0.2.1",
		"iptables INPUT berth-0000000a:all-tcp",
		"iptables FORWARD berth-0000000a:all-tcp",
		"iptables INPUT berth-0000000a:all-udp",
		"iptables FORWARD berth-0000000a:all-udp",
		"iptables INPUT berth-0000000a:all-icmp",
		"iptables FORWARD berth-0000000a:all-icmp",
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("rule comments differ (-expected +actual):\n%s", diff)
	}
}
