package network

import (
	"io"
	"net"
	"testing"

	"berth/internal/pod"
	"berth/internal/resource/network/conntrack"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

func TestDeleteFlows_ClientReusesSourcePort(t *testing.T) {
	lan.New(t)
	f := newFixture(t, "0000000a")
	f.startPod("web", podNetworkSpec(tcpPort(8080, 80)))
	f.launchRun("web", 2, podNetworkSpec(tcpPort(8080, 80)))
	dial := func() io.Closer {
		conn, err := net.DialTCP("tcp", &net.TCPAddr{Port: 7001}, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 8080})
		testutil.RequireNoError(t, err)
		testutil.RequireNoError(t, conn.SetLinger(0)) // Close sends an RST and frees the port immediately.
		_, err = roundTrip(conn, responseTimeout)
		testutil.RequireNoError(t, err)
		return conn
	}
	testutil.RequireNoError(t, dial().Close())
	testutil.RequireNoError(t, f.Route("web", 2))

	var second io.Closer
	old := selectFlowsByAddress(f.Address(pod.RunID{Pod: "web", RunNumber: 1}))
	testutil.RequireNoError(t, f.conntrack.DeleteFlows(func(f conntrack.Flow) conntrack.Action {
		if f.Original.SourcePort == 7001 && second == nil {
			second = dial()
		}
		return old(f)
	}))
	if second == nil {
		t.Fatal("the first connection was not tracked")
	}
	defer second.Close()
	tracked := false
	testutil.RequireNoError(t, f.conntrack.DeleteFlows(func(f conntrack.Flow) conntrack.Action {
		tracked = tracked || f.Original.SourcePort == 7001
		return conntrack.Keep
	}))
	if !tracked {
		t.Error("the conntrack entry of the connection to the new run was deleted")
	}
}
