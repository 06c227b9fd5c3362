//go:build linux

package link

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

// TestFormat_LinkName pins the name by which an upgraded agent finds and deletes a pod's veth link.
func TestFormat_LinkName(t *testing.T) {
	const expected = "bt0000000a31002"
	actual := PodNetwork{AgentID: "0000000a", Address: netip.MustParseAddr("198.19.16.2")}.HostLinkName()
	if actual != expected || !IsPodLink(actual) {
		t.Errorf("expected pod link %q, got %q", expected, actual)
	}
}

// TestFormat_ForwardingFilter pins the routing rule, which can be deleted only by an exact match.
func TestFormat_ForwardingFilter(t *testing.T) {
	rule := newForwardingFilter(unix.AF_INET, "eth0")
	if rule.Priority != 1 || rule.IifName != "eth0" || rule.Mark != 0 || *rule.Mask != 0x2000 {
		t.Errorf("expected priority 1, iif eth0 and fwmark 0/0x2000, got %+v", rule)
	}
}
