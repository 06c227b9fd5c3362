//go:build linux

// Package lan connects the sandbox to a peer machine, and can install a default-drop firewall. All addresses are from the
// documentation ranges (RFC 5737, RFC 3849). It works only inside the sandbox and for one test at a time.
package lan

import (
	"context"
	"net"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/vishvananda/netns"

	"berth/test/testutil"
)

// The interface and addresses of the network.
const (
	// LinkName is the host's network interface. MTU is the MTU of a default VPC.
	LinkName = "lan0"
	MTU      = 1460
	// HostIP and HostIPv6 are the sandbox's addresses.
	HostIP   = "192.0.2.10"
	HostIPv6 = "2001:db8::10"
	// PeerIP is the address of the peer, which is also the host's default gateway.
	PeerIP   = "192.0.2.1"
	PeerIPv6 = "2001:db8::1"
	// RemoteIP is an address of the peer that is reachable only through the default route.
	RemoteIP = "198.51.100.1"
	// LoadBalancerIP is in the host's local routing table, but is not assigned to any interface.
	LoadBalancerIP = "203.0.113.80"
)

// Namespace is the path of a network namespace. The empty value is the host's namespace.
type Namespace string

// New creates the network until the test ends, and returns the peer's namespace.
func New(t testing.TB) Namespace {
	t.Helper()
	t.Cleanup(func() { Namespace("").RunShell(t, "ip link del "+LinkName+"; ip netns del peer") })
	Namespace("").RunShell(t, `
		ip netns add peer
		ip -batch - <<-END
			link add `+LinkName+` index 1000 mtu `+strconv.Itoa(MTU)+` type veth peer name eth0 mtu `+strconv.Itoa(MTU)+` netns peer
			address add `+HostIP+`/24 dev `+LinkName+`
			address add `+HostIPv6+`/64 dev `+LinkName+` nodad
			link set `+LinkName+` up
			route add default via `+PeerIP+`
			route add local `+LoadBalancerIP+` dev `+LinkName+` table local
		END
		ip -netns peer -batch - <<-END
			link set lo up
			address add `+RemoteIP+`/32 dev lo
			address add `+PeerIP+`/24 dev eth0
			address add `+PeerIPv6+`/64 dev eth0 nodad
			link set eth0 up
			route add `+LoadBalancerIP+` via `+HostIP+`
		END
		ip link show `+LinkName)
	return "/run/netns/peer"
}

// The interface and addresses of the second network.
const (
	SecondLinkName = "lan2"
	SecondHostIP   = "203.0.113.130"
	SecondHostIPv6 = "2001:db8:2::10"
	// SecondRemoteIP and SecondRemoteIPv6 are reachable only through the routing table of the second interface.
	SecondRemoteIP   = "198.51.100.2"
	SecondRemoteIPv6 = "2001:db8:22::2"
)

// AddSecondInterface connects the host to a second peer until the test ends, and returns that peer's namespace. As on a
// Compute Engine VM, the interface has strict reverse path filtering, and its default route is in a table that rules select
// by source address. The peer uses its remote addresses as sources.
func AddSecondInterface(t testing.TB) Namespace {
	t.Helper()
	t.Cleanup(func() {
		Namespace("").RunShell(t, "ip link del "+SecondLinkName+"; ip netns del peer2; ip rule del table 1002; ip -6 rule del table 1002")
	})
	Namespace("").RunShell(t, `
		ip netns add peer2
		ip -batch - <<-END
			link add `+SecondLinkName+` index 1002 type veth peer name eth0 netns peer2
			address add `+SecondHostIP+`/28 dev `+SecondLinkName+`
			address add `+SecondHostIPv6+`/64 dev `+SecondLinkName+` nodad
			link set `+SecondLinkName+` up
			route add default via 203.0.113.129 table 1002
			route add default via 2001:db8:2::1 table 1002
		END
		ip rule add from `+SecondHostIP+` table 1002
		ip -6 rule add from `+SecondHostIPv6+` table 1002
		echo 1 >/proc/sys/net/ipv4/conf/`+SecondLinkName+`/rp_filter
		ip -netns peer2 -batch - <<-END
			link set lo up
			address add 203.0.113.129/28 dev eth0
			address add 2001:db8:2::1/64 dev eth0 nodad
			address add `+SecondRemoteIP+`/32 dev eth0
			address add `+SecondRemoteIPv6+`/128 dev eth0 nodad
			link set eth0 up
			route add `+SecondHostIP+` dev eth0 src `+SecondRemoteIP+`
			route add `+SecondHostIPv6+` dev eth0 src `+SecondRemoteIPv6+`
		END
		ip link show `+SecondLinkName)
	return "/run/netns/peer2"
}

// InstallDefaultDropFirewall installs a firewall like that of Container-Optimized OS until the test ends. Every chain has
// the policy DROP, and only SSH, ICMP, loopback, outgoing connections and their replies are accepted. backend is the
// iptables variant: "nft" or "legacy".
func InstallDefaultDropFirewall(t testing.TB, backend string) {
	t.Helper()
	restoreRules := func(v4, v6 string) {
		Namespace("").RunShell(t, "iptables-"+backend+"-restore <<END\n*filter\n"+v4+"COMMIT\nEND\n"+
			"ip6tables-"+backend+"-restore <<END\n*filter\n"+v6+"COMMIT\nEND")
	}
	const acceptRules = ":INPUT ACCEPT\n:FORWARD ACCEPT\n:OUTPUT ACCEPT\n"
	const dropRules = `:INPUT DROP
:FORWARD DROP
:OUTPUT DROP
-A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT
-A INPUT -i lo -j ACCEPT
-A INPUT -p tcp --dport 22 -j ACCEPT
-A OUTPUT -m state --state NEW,RELATED,ESTABLISHED -j ACCEPT
-A OUTPUT -o lo -j ACCEPT
`
	t.Cleanup(func() { restoreRules(acceptRules, acceptRules) })
	restoreRules(dropRules+"-A INPUT -p icmp -j ACCEPT\n", dropRules+"-A INPUT -p ipv6-icmp -j ACCEPT\n-A OUTPUT -p ipv6-icmp -j ACCEPT\n")
}

// RunShell runs script with sh -e in the namespace, and returns its standard output. It stops the test if the script
// fails.
func (n Namespace) RunShell(t testing.TB, script string) string {
	t.Helper()
	testutil.RequireSandbox(t)
	var stderr strings.Builder
	cmd := exec.Command("sh", "-ec", script)
	cmd.Stderr = &stderr
	output, err := n.Do(cmd.Output)
	if err != nil {
		t.Fatalf("%s\n%v: %s", script, err, &stderr)
	}
	return string(output)
}

// DialContext connects from the namespace to a numeric address. It can be used as http.Transport.DialContext.
func (n Namespace) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return n.Do(func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) })
}

// Do calls f on an OS thread that is in the namespace. Sockets and processes that f creates on that thread belong to the
// namespace.
func (n Namespace) Do[T any](f func() (T, error)) (result T, err error) {
	if n == "" {
		return f()
	}
	host, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err != nil {
		return result, err
	}
	defer host.Close()
	target, err := netns.GetFromPath(string(n))
	if err != nil {
		return result, err
	}
	defer target.Close()
	runtime.LockOSThread()
	defer func() {
		if netns.Set(host) == nil {
			runtime.UnlockOSThread()
		}
	}()
	if err := netns.Set(target); err != nil {
		return result, err
	}
	return f()
}
