package network

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"berth/internal/pod"
	"berth/internal/resource/network/link"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

const hostIPv6 = "[" + lan.HostIPv6 + "]"

func withHostIP(hostIP string, port pod.Port) pod.Port {
	port.HostIP = hostIP
	return port
}

func (f *fixture) getIPv6Address(name pod.Name) string {
	return f.allocations.pods[name].Runs[1].IPv6Address.String()
}

// forEachForwardingMethod runs test with per-link IPv6 forwarding, if the kernel has it, and with the method for older kernels.
func forEachForwardingMethod(t *testing.T, test func(t *testing.T, newManager func() *fixture)) {
	for name, hasPerLink := range map[string]func() bool{"default": link.HasPerLinkIPv6Forwarding, "global": func() bool { return false }} {
		t.Run(name, func(t *testing.T) {
			test(t, func() *fixture {
				f := newFixture(t, "0000000a")
				f.hasPerLinkIPv6Forwarding = hasPerLink
				return f
			})
		})
	}
}

func TestIPv6_PublishedPorts(t *testing.T) {
	forEachForwardingMethod(t, func(t *testing.T, newManager func() *fixture) {
		outside := lan.New(t)
		lan.InstallDefaultDropFirewall(t, "nft")
		before := snapshotHostState(t)
		f := newManager()
		spec := podNetworkSpec(withHostIP("::", tcpPort(8080, 80)), withHostIP("::", udpPort(8080, 80)))
		web := f.startPod("web", spec)
		other := f.startPod("other", podNetworkSpec(
			tcpPort(8081, 81), withHostIP(lan.HostIPv6, tcpPort(8082, 82)), withHostIP("::1", tcpPort(8083, 83))))
		for _, network := range []string{"tcp", "udp"} {
			assertResponse(t, outside, network, hostIPv6+":8080", "web.1 "+lan.PeerIPv6)
			assertResponse(t, outside, network, lan.HostIP+":8080", "web.1 "+lan.PeerIP)
			assertResponse(t, host, network, hostIPv6+":8080", "web.1 "+lan.HostIPv6)
			assertResponse(t, host, network, "[::1]:8080", "web.1")
			assertResponse(t, other, network, hostIPv6+":8080", "web.1")
			assertResponse(t, web, network, hostIPv6+":8080", "web.1")
			startServer(t, outside, network, "["+lan.PeerIPv6+"]:8080", "remote")
			assertResponse(t, web, network, "["+lan.PeerIPv6+"]:8080", "remote "+lan.HostIPv6)
		}
		assertResponse(t, other, "tcp", "["+f.getIPv6Address("web")+"]:80", "web.1 "+f.getIPv6Address("other"))
		assertResponse(t, outside, "tcp", hostIPv6+":8082", "other.1")
		assertResponse(t, host, "tcp", "[::1]:8083", "other.1")
		for _, address := range []string{hostIPv6 + ":8081", lan.HostIP + ":8082", hostIPv6 + ":8083"} {
			assertUnreachable(t, outside, "tcp", address)
		}

		other.RunShell(t, "ip address add "+f.getIPv6Address("web")+" dev eth0 nodad")
		if isDatagramDelivered(t, other, f.getIPv6Address("web"), "["+lan.PeerIPv6+"]", outside, noResponseTimeout) {
			t.Error("a datagram with the source address of another pod was delivered")
		}
		if !isDatagramDelivered(t, other, f.getIPv6Address("other"), "["+lan.PeerIPv6+"]", outside, responseTimeout) {
			t.Error("a datagram with the pod's own source address was not delivered")
		}

		flow, err := outside.DialContext(t.Context(), "udp", hostIPv6+":8080")
		testutil.RequireNoError(t, err)
		defer flow.Close()
		f.launchRun("web", 2, spec)
		for _, runNumber := range []int{1, 2} {
			testutil.RequireNoError(t, f.Route("web", runNumber))
			assertResponse(t, outside, "tcp", hostIPv6+":8080", fmt.Sprint("web.", runNumber))
			if got, err := roundTrip(flow, responseTimeout); !strings.HasPrefix(got, fmt.Sprint("web.", runNumber)) {
				t.Errorf("routed to run %d, a UDP flow got %q, %v", runNumber, got, err)
			}
		}
		host.RunShell(t, "nft list table ip6 berth-0000000a >/run/saved; nft delete table ip6 berth-0000000a; nft -f /run/saved")
		assertResponse(t, host, "tcp", "[::1]:8080", "web.2")
		testutil.RequireNoError(t, f.Route("web", 0))
		assertRefused(t, outside, "tcp", hostIPv6+":8080")
		assertRefused(t, outside, "udp", hostIPv6+":8080")
		f.detachAll()
		assertHostState(t, before)
	})
}

// advertiseRouter makes peer the host's default router through a router advertisement, and waits for the route.
func advertiseRouter(t *testing.T, peer lan.Namespace, router string) {
	t.Helper()
	peer.RunShell(t, "ip address add "+router+"/64 dev eth0 nodad")
	fd, err := peer.Do(func() (int, error) {
		return unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
	})
	testutil.RequireNoError(t, err)
	defer unix.Close(fd)
	device, err := peer.Do(func() (*net.Interface, error) { return net.InterfaceByName("eth0") })
	testutil.RequireNoError(t, err)
	toSockaddr := func(address string) unix.Sockaddr {
		return &unix.SockaddrInet6{Addr: netip.MustParseAddr(address).As16(), ZoneId: uint32(device.Index)}
	}
	testutil.RequireNoError(t, unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, 255), unix.Bind(fd, toSockaddr(router)))
	advertisement := [16]byte{0: 134, 6: 0x10} // type, and a router lifetime of 4096 s
	testutil.WaitUntil(t, responseTimeout, func() error {
		if err := unix.Sendto(fd, advertisement[:], 0, toSockaddr("ff02::1")); err != nil {
			return err
		}
		return checkDefaultRouter(t, router)
	})
}

func checkDefaultRouter(t *testing.T, router string) error {
	if routes := host.RunShell(t, "ip -6 route show default"); !strings.Contains(routes, "via "+router+" ") {
		return fmt.Errorf("no default route via %s in %q", router, routes)
	}
	return nil
}

func TestIPv6_HostIsNoRouter(t *testing.T) {
	forEachForwardingMethod(t, func(t *testing.T, newManager func() *fixture) {
		outside := lan.New(t)
		far := lan.AddSecondInterface(t)
		advertiseRouter(t, outside, "fe80::a")
		f := newManager()
		f.startPod("web", podNetworkSpec(withHostIP("::", tcpPort(8080, 80))))
		testutil.RequireNoError(t, checkDefaultRouter(t, "fe80::a"))
		advertiseRouter(t, outside, "fe80::b")
		settings := host.RunShell(t, "cd /proc/sys/net/ipv6/conf; cat lan0/forwarding default/forwarding lan0/accept_ra")
		testutil.AssertEqual(t, "forwarding of lan0 and default, and accept_ra", settings, "0\n0\n1\n")

		const farAddress = "[2001:db8:2::1]:80"
		startServer(t, far, "tcp", farAddress, "far")
		far.RunShell(t, "ip -6 route add default via "+lan.SecondHostIPv6)
		outside.RunShell(t, "ip -6 route add default via "+lan.HostIPv6)
		assertResponse(t, outside, "tcp", hostIPv6+":8080", "web.1")
		for _, step := range []string{"true", "nft flush ruleset"} {
			host.RunShell(t, step)
			assertUnreachable(t, outside, "tcp", farAddress)
			assertUnreachable(t, outside, "tcp", "["+f.getIPv6Address("web")+"]:80")
		}

		// The administrator makes the host a router. That also shows that only the filters blocked the connection.
		f.startRepairLoop()
		t.Cleanup(func() { host.RunShell(t, "echo 0 >/proc/sys/net/ipv6/conf/all/forwarding") })
		host.RunShell(t, "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
		waitForResponse(t, outside, "tcp", farAddress)
		waitForResponse(t, outside, "tcp", hostIPv6+":8080")
		f.detachAll()
		assertResponse(t, outside, "tcp", farAddress, "far")
	})
}

func TestIPv6_HostWithoutIPv6(t *testing.T) {
	if !runInSubprocess(t, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}) {
		return
	}
	host.RunShell(t, "ip link set lo up")
	outside := lan.New(t)
	host.RunShell(t, "ip -6 address flush dev lan0 scope global")
	f := newFixture(t, "0000000a")
	assertIPv4Only := func(inside lan.Namespace) {
		t.Helper()
		testutil.AssertEqual(t, "IPv6 addresses of the pod", inside.RunShell(t, "ip -6 address show dev eth0"), "")
		testutil.AssertEqual(t, "IPv6 tables", host.RunShell(t, "nft list tables ip6"), "")
	}
	assertIPv4Only(f.startPod("plain", podNetworkSpec()))

	// The host gets its address after the launch.
	f.startPod("early", podNetworkSpec(withHostIP("::", tcpPort(8080, 80))))
	host.RunShell(t, "ip address add "+lan.HostIPv6+"/64 dev lan0 nodad")
	assertResponse(t, outside, "tcp", hostIPv6+":8080", "early.1")
	f.detachAll()

	host.RunShell(t, "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6")
	assertIPv4Only(f.startPod("web", podNetworkSpec(withHostIP("::", tcpPort(8080, 80)))))
	assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.1")
}
