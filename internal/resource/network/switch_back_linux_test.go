package network

import (
	"net"
	"os"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

// The release of a failed run is concurrent with the route change.
func TestDetach_StabilizingRunSwitchesBack(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	spec := podNetworkSpec(tcpPort(8080, 80))
	f.startPod("web", spec)
	f.attachPod("web", 2, spec)
	testutil.RequireNoError(t, f.RouteStabilizing("web", 2), f.Detach(pod.RunID{Pod: "web", RunNumber: 2}))
	assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.1")
}

// A SYN that reuses the ports of a connection that the crashed run has reset follows the old conntrack entry to that run.
func TestRoute_CrashedRunRefusesNoConnectionAfterSwitchBack(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	spec := podNetworkSpec(tcpPort(8080, 80))
	f.startPod("web", spec)
	crashing := lan.Namespace(f.attachPod("web", 2, spec).Namespace)
	listener, err := crashing.Do(func() (net.Listener, error) { return net.Listen("tcp", ":80") })
	testutil.RequireNoError(t, err, f.RouteStabilizing("web", 2))
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: 30000}}
	dial := func() (net.Conn, error) { return dialer.Dial("tcp", lan.HostIP+":8080") }
	conn, err := outside.Do(dial)
	testutil.RequireNoError(t, err)
	accepted, err := listener.Accept()
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, accepted.(*net.TCPConn).SetLinger(0), accepted.Close(), listener.Close())
	if _, err := conn.Read(make([]byte, 1)); err == nil {
		t.Fatal("expected the connection to be reset")
	}
	testutil.RequireNoError(t, conn.Close())

	dialer.Timeout = noResponseTimeout
	for _, route := range []func() error{func() error { return nil }, func() error { return f.Route("web", 1) }} {
		testutil.RequireNoError(t, route())
		if conn, err := outside.Do(dial); err == nil {
			testutil.RequireNoError(t, conn.Close())
			return // The entry has expired, or the kernel has replaced it.
		} else if !os.IsTimeout(err) {
			t.Errorf("got %v, expected a timeout while the client retransmits its SYN", err)
		}
	}
}
