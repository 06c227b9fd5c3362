package network

import (
	"net/netip"
	"os"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

// assertAllPathsReachable tests every path to a published port, and a pod's outbound connections.
func assertAllPathsReachable(t *testing.T, f *fixture, outside lan.Namespace) {
	t.Helper()
	web := f.startPod("web", podNetworkSpec(tcpPort(8080, 80), udpPort(8080, 81)))
	other := f.startPod("other", podNetworkSpec())
	for _, network := range []string{"tcp", "udp"} {
		assertResponse(t, outside, network, lan.HostIP+":8080", "web.1 "+lan.PeerIP)
		assertResponse(t, host, network, lan.HostIP+":8080", "web.1 "+lan.HostIP)
		assertResponse(t, host, network, "127.0.0.1:8080", "web.1")
		assertResponse(t, host, network, "127.0.0.2:8080", "web.1")
		assertResponse(t, other, network, lan.HostIP+":8080", "web.1")
		assertResponse(t, web, network, lan.HostIP+":8080", "web.1")
		assertResponse(t, outside, network, lan.LoadBalancerIP+":8080", "web.1 "+lan.PeerIP)
		// The same port on another host must not be redirected.
		startServer(t, outside, network, lan.RemoteIP+":8080", "remote")
		assertResponse(t, web, network, lan.RemoteIP+":8080", "remote "+lan.HostIP)
		assertResponse(t, host, network, lan.RemoteIP+":8080", "remote "+lan.HostIP)
	}
	direct := f.Address(pod.RunID{Pod: "web", RunNumber: 1}).String() + ":80"
	assertResponse(t, host, "tcp", direct, "web.1")
	assertResponse(t, other, "tcp", direct, "web.1 "+f.Address(pod.RunID{Pod: "other", RunNumber: 1}).String())
}

func TestPublishedPorts_ReachabilityAndCleanup(t *testing.T) {
	for name, firewall := range map[string]func(*testing.T){
		"no firewall":     func(*testing.T) {},
		"drop by default": func(t *testing.T) { lan.InstallDefaultDropFirewall(t, "nft") },
		"drop all but loopback": func(t *testing.T) {
			lan.InstallDefaultDropFirewall(t, "nft")
			host.RunShell(t, "iptables -F; iptables -A INPUT -s "+lan.RemoteIP+" -j ACCEPT; iptables -A OUTPUT -d "+lan.RemoteIP+" -j ACCEPT")
		},
	} {
		t.Run(name, func(t *testing.T) {
			outside := lan.New(t)
			firewall(t)
			before := snapshotHostState(t)
			f := newFixture(t, "0000000a")
			assertAllPathsReachable(t, f, outside)
			address := f.Address(pod.RunID{Pod: "web", RunNumber: 1}).String()
			f.restartManager()
			f.detachAll()
			assertHostState(t, before)
			if tracked := host.RunShell(t, "cat /proc/net/nf_conntrack"); strings.Contains(tracked, "src="+address+" ") {
				t.Errorf("connections of %s are still tracked:\n%s", address, tracked)
			}
			if files := host.RunShell(t, "find "+f.opts.RunDir+" -type f"); files != "" {
				t.Errorf("files remain after Detach: %s", files)
			}
		})
	}
}

func TestAttach_AddressesAndHosts(t *testing.T) {
	lan.New(t)
	f := newFixture(t, "0000000a")
	f.opts.Range = netip.MustParsePrefix("10.99.0.0/29")
	spec := podNetworkSpec()
	spec.HostAliases = []pod.HostAlias{{IP: "192.0.2.7", Hostnames: []string{"db"}}}
	got := f.attachPod("web", 1, spec)
	if got.Address.String() != "10.99.0.2" || got.HostAddress.String() != lan.HostIP {
		t.Errorf("addresses: %v and %v", got.Address, got.HostAddress)
	}
	for _, line := range []string{"10.99.0.2\tweb\tweb.berth.internal\n", "192.0.2.7\tdb\n", "\tmetadata.google.internal\n"} {
		if !strings.Contains(string(got.Hosts), line) {
			t.Errorf("hosts lacks %q:\n%s", line, got.Hosts)
		}
	}
	if eth := lan.Namespace(got.Namespace).RunShell(t, "ip link show eth0"); !strings.Contains(eth, "mtu 1460") {
		t.Errorf("expected the MTU of the uplink, 1460: %s", eth)
	}

	for runNumber := 2; runNumber <= 5; runNumber++ {
		f.attachPod("web", runNumber, spec)
	}
	_, err := f.Attach(t.Context(), pod.RunID{Pod: "web", RunNumber: 6}, spec)
	if err == nil || !strings.Contains(err.Error(), "every address") {
		t.Errorf("Attach with an exhausted range: got %v", err)
	}
	testutil.RequireNoError(t, f.Detach(pod.RunID{Pod: "web", RunNumber: 3}))
	if again := f.attachPod("web", 6, spec); again.Address.String() != "10.99.0.4" {
		t.Errorf("got %v, expected the released address 10.99.0.4", again.Address)
	}
}

func TestAttach_RangeAvoidsRoutes(t *testing.T) {
	lan.New(t)
	host.RunShell(t, "ip route add 198.18.0.0/16 dev lan0; ip route add 198.19.0.0/17 dev lan0 table 7")
	agentA := newFixture(t, "0000000a")
	if got := agentA.attachPod("web", 1, podNetworkSpec()).Address; !netip.MustParsePrefix("198.19.128.0/17").Contains(got) {
		t.Errorf("address %v overlaps a route", got)
	}
	agentB := newFixture(t, "0000000b")
	agentB.opts.Range = netip.MustParsePrefix("192.0.2.128/25")
	_, err := agentB.Attach(t.Context(), pod.RunID{Pod: "web", RunNumber: 1}, podNetworkSpec())
	if err == nil || !strings.Contains(err.Error(), "192.0.2.0/24") {
		t.Errorf("Attach with a range inside the LAN: got %v", err)
	}
}

func TestPublishedPorts_HostIP(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	for name, ip := range map[pod.Name]string{"private": "127.0.0.1", "balanced": lan.LoadBalancerIP} {
		port := tcpPort(8080, 80)
		port.HostIP = ip
		f.startPod(name, podNetworkSpec(port))
	}
	assertResponse(t, host, "tcp", "127.0.0.1:8080", "private.1")
	assertResponse(t, outside, "tcp", lan.LoadBalancerIP+":8080", "balanced.1")
	assertRefused(t, outside, "tcp", lan.HostIP+":8080")
	routeLoopbackVia(t, outside, lan.HostIP)
	assertUnreachable(t, outside, "tcp", "127.0.0.1:8080")
}

// routeLoopbackVia makes machine send packets for 127.0.0.0/8 to the gateway via.
func routeLoopbackVia(t *testing.T, machine lan.Namespace, via string) {
	machine.RunShell(t, `echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet; ip address del 127.0.0.1/8 dev lo
		ip route add 127.0.0.0/8 via `+via+` dev eth0 onlink`)
}

func TestPodNetwork_Isolation(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	web := f.startPod("web", podNetworkSpec(tcpPort(8080, 80)))
	otherPod := f.startPod("rogue", podNetworkSpec())
	webIP := f.Address(pod.RunID{Pod: "web", RunNumber: 1}).String()
	otherIP := f.Address(pod.RunID{Pod: "rogue", RunNumber: 1}).String()

	outside.RunShell(t, "ip route add "+f.routing.Range.String()+" via "+lan.HostIP)

	host.RunShell(t, "for f in /proc/sys/net/ipv4/conf/bt*/rp_filter; do echo 0 >$f; done")
	otherPod.RunShell(t, "ip address add "+webIP+"/32 dev eth0")
	if !isDatagramDelivered(t, otherPod, otherIP, lan.HostIP, host, responseTimeout) ||
		isDatagramDelivered(t, otherPod, webIP, lan.HostIP, host, 2*noResponseTimeout) {
		t.Error("expected the pod to be able to send only from its own address")
	}

	host.RunShell(t, `ip netns add far; ip link add lan1 index 1001 type veth peer name eth0 netns far
		ip address add 203.0.113.1/28 dev lan1; ip link set lan1 up
		ip -n far address add 203.0.113.2/28 dev eth0; ip -n far link set eth0 up; ip -n far route add default via 203.0.113.1
		ip link show lan1`)
	t.Cleanup(func() { host.RunShell(t, "ip link del lan1; ip netns del far") })
	outside.RunShell(t, "ip route add 203.0.113.2 via "+lan.HostIP)

	routeLoopbackVia(t, outside, lan.HostIP)
	routeLoopbackVia(t, otherPod, f.routing.gatewayAddress().String())
	for _, step := range []string{"true", "nft flush ruleset"} {
		host.RunShell(t, step)
		if isDatagramDelivered(t, outside, lan.PeerIP, "127.0.0.1", host, 2*noResponseTimeout) ||
			isDatagramDelivered(t, otherPod, otherIP, "127.0.0.1", host, 2*noResponseTimeout) {
			t.Errorf("after %q the host's loopback is reachable", step)
		}
		if isDatagramDelivered(t, outside, lan.PeerIP, webIP, web, 2*noResponseTimeout) {
			t.Errorf("after %q the LAN reaches a port that is not published", step)
		}
		if isDatagramDelivered(t, outside, lan.PeerIP, "203.0.113.2", "/run/netns/far", 2*noResponseTimeout) {
			t.Errorf("after %q the host forwards traffic between other machines", step)
		}
	}

	// Positive control: the same datagrams are delivered once the host allows them.
	host.RunShell(t, "echo 1 >/proc/sys/net/ipv4/conf/lan0/route_localnet; ip rule del iif lan0")
	if !isDatagramDelivered(t, outside, lan.PeerIP, "127.0.0.1", host, responseTimeout) ||
		!isDatagramDelivered(t, outside, lan.PeerIP, "203.0.113.2", "/run/netns/far", responseTimeout) ||
		!isDatagramDelivered(t, outside, lan.PeerIP, webIP, web, responseTimeout) {
		t.Error("positive control failed: the datagrams are not delivered without the filters either")
	}
}

func TestPodNetwork_LoopbackResolver(t *testing.T) {
	lan.New(t)
	lan.InstallDefaultDropFirewall(t, "nft")
	setResolver(t, "nameserver 127.0.0.53\nsearch corp.example\n")
	startServer(t, host, "udp", "127.0.0.53:53", "resolver")
	startServer(t, host, "tcp", "127.0.0.53:53", "resolver")
	startServer(t, host, "tcp", "127.0.0.53:54", "private")
	f := newFixture(t, "0000000a")
	got := f.attachPod("web", 1, podNetworkSpec())
	gateway := f.routing.gatewayAddress().String()
	if expected := "nameserver " + gateway + "\nsearch corp.example\n"; string(got.ResolvConf) != expected {
		t.Errorf("resolv.conf is %q, expected %q", got.ResolvConf, expected)
	}
	web := lan.Namespace(got.Namespace)
	assertResponse(t, web, "udp", gateway+":53", "resolver 127.0.0.1")
	assertResponse(t, web, "tcp", gateway+":53", "resolver 127.0.0.1")
	assertUnreachable(t, web, "tcp", gateway+":54")

	// The output of `nft list` must be loadable, or a host that restores a saved ruleset would boot without a firewall.
	host.RunShell(t, "nft list table ip berth-0000000a >/run/saved; nft delete table ip berth-0000000a; nft -f /run/saved")
	assertResponse(t, web, "udp", gateway+":53", "resolver 127.0.0.1")

	host.RunShell(t, "mkdir -p /run/systemd/resolve; echo nameserver "+lan.RemoteIP+" >/run/systemd/resolve/resolv.conf")
	defer os.RemoveAll("/run/systemd")
	if got := string(f.attachPod("web", 2, podNetworkSpec()).ResolvConf); !strings.HasPrefix(got, "nameserver "+lan.RemoteIP+"\n") {
		t.Errorf("behind systemd-resolved: %q", got)
	}
	if got := string(f.attachPod("plain", 1, hostNetworkSpec()).ResolvConf); !strings.HasPrefix(got, "nameserver 127.0.0.53\n") {
		t.Errorf("on the host's network: %q", got)
	}
}

func TestManager_TwoAgents(t *testing.T) {
	outside := lan.New(t)
	lan.InstallDefaultDropFirewall(t, "nft")
	before := snapshotHostState(t)
	agentA, agentB := newFixture(t, "0000000a"), newFixture(t, "0000000b")
	first, second := agentA.startPod("web", podNetworkSpec(tcpPort(8080, 80))), agentB.startPod("web", podNetworkSpec(tcpPort(8081, 80)))
	assertResponse(t, first, "tcp", lan.HostIP+":8081", "web.1")
	assertResponse(t, second, "tcp", lan.HostIP+":8080", "web.1")
	assertResponse(t, host, "tcp", "127.0.0.1:8080", "web.1")
	assertResponse(t, host, "tcp", "127.0.0.1:8081", "web.1")
	assertPortConflict(t, agentB, "thief", podNetworkSpec(tcpPort(8080, 80)), "another Berth agent")
	agentA.detachAll()
	assertResponse(t, outside, "tcp", lan.HostIP+":8081", "web.1")
	agentB.detachAll()
	assertHostState(t, before)
}
