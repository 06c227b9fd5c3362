package network

import (
	"net"
	"os"
	"os/exec"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

// dialEstablished returns a connection on which the server has responded.
func dialEstablished(t *testing.T, from lan.Namespace, address string) *net.TCPConn {
	t.Helper()
	conn, err := from.DialContext(t.Context(), "tcp", address)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { conn.Close() })
	_, err = roundTrip(conn, responseTimeout)
	testutil.RequireNoError(t, err)
	return conn.(*net.TCPConn)
}

// moveToChildProcess makes a child the only holder of conn until the test ends, because a connection of this process is a probe.
func moveToChildProcess(t *testing.T, conn *net.TCPConn) {
	t.Helper()
	file := testutil.MustGet(conn.File())
	child := exec.CommandContext(t.Context(), "sleep", "600")
	child.ExtraFiles = []*os.File{file}
	testutil.RequireNoError(t, child.Start(), file.Close(), conn.Close())
	t.Cleanup(func() { _ = child.Wait() }) // The test's context has killed it.
}

func TestHasConnections_PodNetwork(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	run := pod.RunID{Pod: "web", RunNumber: 1}
	spec := podNetworkSpec(tcpPort(8080, 80))
	inside := f.startPod("web", spec)
	otherPod := f.startPod("other", podNetworkSpec(tcpPort(8081, 80)))
	f.launchRun("web", 2, spec)
	podAddress := f.Address(run).String() + ":80"

	for name, testCase := range map[string]struct {
		from              lan.Namespace
		address           string
		isProbe, expected bool
	}{
		"outside":             {from: outside, address: lan.HostIP + ":8080", expected: true},
		"host, loopback":      {from: host, address: "127.0.0.1:8080", expected: true},
		"host, pod address":   {from: host, address: podAddress, expected: true},
		"another pod":         {from: otherPod, address: lan.HostIP + ":8080", expected: true},
		"probe":               {from: host, address: podAddress, isProbe: true},
		"outbound":            {from: inside, address: lan.HostIP + ":8081"},
		"internal, loopback":  {from: inside, address: "127.0.0.1:80"},
		"internal, interface": {from: inside, address: podAddress},
	} {
		t.Run(name, func(t *testing.T) {
			if conn := dialEstablished(t, testCase.from, testCase.address); !testCase.isProbe {
				moveToChildProcess(t, conn)
			}
			testutil.AssertEqual(t, "run 1", testutil.MustGet(f.HasConnections(run)), testCase.expected)
			testutil.AssertEqual(t, "run 2", testutil.MustGet(f.HasConnections(pod.RunID{Pod: "web", RunNumber: 2})), false)
		})
	}
}

func TestHasConnections_FailsIfItCannotMeasure(t *testing.T) {
	f := newFixture(t, "0000000a")
	f.attachPod("web", 1, hostNetworkSpec())
	for runNumber, expected := range map[int]string{1: "no process is in a cgroup of the run", 2: "not attached"} {
		_, err := f.HasConnections(pod.RunID{Pod: "web", RunNumber: runNumber})
		if err == nil {
			t.Fatalf("run %d: expected an error", runNumber)
		}
		testutil.AssertContains(t, err.Error(), expected)
	}
}
