package network

import (
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

func TestPublishedPorts_SecondInterface(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	f.startRepairLoop()
	spec := podNetworkSpec(withHostIP("::", tcpPort(8080, 80)), withHostIP("::", udpPort(8080, 80)))
	web := f.startPod("web", spec)
	second := lan.AddSecondInterface(t) // The guest environment may configure it after the launch.
	clients := map[string]string{lan.SecondHostIP: lan.SecondRemoteIP, "[" + lan.SecondHostIPv6 + "]": lan.SecondRemoteIPv6}
	for address, client := range clients {
		waitForResponse(t, second, "tcp", address+":8080")
		for _, network := range []string{"tcp", "udp"} {
			assertResponse(t, second, network, address+":8080", "web.1 "+client)
			assertResponse(t, host, network, address+":8080", "web.1")
			assertResponse(t, web, network, address+":8080", "web.1")
		}
	}
	assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.1")
	assertResponse(t, outside, "tcp", hostIPv6+":8080", "web.1")

	f.detachAll()
	state := host.RunShell(t, `ip rule; ip -6 rule; ip route show table 1002; ip -6 route show table 1002
		echo mark validation $(cat /proc/sys/net/ipv4/conf/lan2/src_valid_mark)`)
	if strings.Contains(state, "fwmark") || strings.Contains(state, "throw") || strings.Contains(state, "mark validation 1") {
		t.Errorf("rules, routes or settings remain after Detach:\n%s", state)
	}
}

func TestAttach_InheritsHostSettings(t *testing.T) {
	if !runInSubprocess(t, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}) {
		return
	}
	host.RunShell(t, "ip link set lo up")
	lan.New(t)
	host.RunShell(t, `cd /proc/sys/net; echo 300 >ipv4/tcp_keepalive_time; echo 60 >ipv4/tcp_keepalive_intvl; echo 8192 >core/somaxconn
		echo 20000 60000 >ipv4/ip_local_port_range; echo 20001-20005 >ipv4/ip_local_reserved_ports; echo 1 >ipv4/ip_nonlocal_bind
		ip route change default via `+lan.PeerIP+` mtu 1400`)
	inside := newFixture(t, "0000000a").startPod("web", podNetworkSpec())
	const readInherited = `cd /proc/sys/net; grep . ipv4/tcp_keepalive_* core/somaxconn ipv4/ip_local_port_range ipv4/ip_local_reserved_ports`
	testutil.AssertEqual(t, "inherited settings", inside.RunShell(t, readInherited), host.RunShell(t, readInherited))
	testutil.AssertEqual(t, "ip_nonlocal_bind", inside.RunShell(t, "cat /proc/sys/net/ipv4/ip_nonlocal_bind"), "0\n")
	if device := inside.RunShell(t, "ip link show eth0"); !strings.Contains(device, "mtu 1400") {
		t.Errorf("expected the MTU of the default route, 1400: %s", device)
	}
}

// TestBlockMetadata dials only a stand-in on the test network, and inspects the rules for Google's addresses.
func TestBlockMetadata(t *testing.T) {
	for family, standIn := range map[string]string{"ip": lan.RemoteIP, "ip6": "[" + lan.PeerIPv6 + "]"} {
		t.Run(family, func(t *testing.T) {
			outside := lan.New(t)
			lan.InstallDefaultDropFirewall(t, "nft")
			for _, port := range []string{":80", ":443", ":53"} {
				startServer(t, outside, "tcp", standIn+port, "stand-in")
			}
			startServer(t, outside, "udp", standIn+":53", "stand-in")
			startServer(t, outside, "udp", standIn+":123", "stand-in")
			f := newFixture(t, "0000000a")
			f.opts.MetadataHost = standIn
			allowed := f.startPod("allowed", podNetworkSpec())
			spec := podNetworkSpec()
			spec.BlockMetadata = true
			blocked := f.startPod("blocked", spec)
			assertAccess := func() {
				t.Helper()
				assertResponse(t, allowed, "tcp", standIn+":80", "stand-in")
				assertRefused(t, blocked, "tcp", standIn+":80")
				assertRefused(t, blocked, "tcp", standIn+":443")
				assertResponse(t, blocked, "tcp", standIn+":53", "stand-in")
				assertResponse(t, blocked, "udp", standIn+":53", "stand-in")
				assertResponse(t, blocked, "udp", standIn+":123", "stand-in")
			}
			assertAccess()
			host.RunShell(t, "nft delete table "+family+" berth-0000000a")
			f.restartManager()
			testutil.RequireNoError(t, f.repairTable())
			assertAccess()

			googleAddress := map[string]string{"ip": "169.254.169.254", "ip6": "fd20:ce::254"}[family]
			expected := family + " daddr " + googleAddress + " " + family + " saddr @no-metadata tcp dport != 53 reject with tcp reset"
			if rules := host.RunShell(t, "nft list chain "+family+" berth-0000000a confine"); !strings.Contains(rules, expected) {
				t.Errorf("expected the rule %q in:\n%s", expected, rules)
			}
			testutil.RequireNoError(t, f.Detach(pod.RunID{Pod: "blocked", RunNumber: 1}))
			if set := host.RunShell(t, "nft list set "+family+" berth-0000000a no-metadata"); strings.Contains(set, "elements") {
				t.Errorf("the address remains blocked after Detach:\n%s", set)
			}
		})
	}
}

func TestListMetadataEndpoints_ConfiguredHost(t *testing.T) {
	for configured, expected := range map[string]string{
		"": "", "metadata.example:80": "", "127.0.0.1:8169": "", "192.0.2.1": "192.0.2.1:0", "192.0.2.1:8169": "192.0.2.1:8169",
		"[2001:db8::1]": "[2001:db8::1]:0",
	} {
		var actual netip.AddrPort
		if endpoints := listMetadataEndpoints(configured); len(endpoints) > 2 {
			actual = endpoints[2]
		}
		if expectedEndpoint, _ := netip.ParseAddrPort(expected); actual != expectedEndpoint {
			t.Errorf("host %q: expected %v, got %v", configured, expectedEndpoint, actual)
		}
	}
}

func TestProbeKernel_ChangesNothing(t *testing.T) {
	before := snapshotHostState(t)
	missing, err := ProbeKernel()
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, missing, MissingFeatures{})
	assertHostState(t, before)
}
