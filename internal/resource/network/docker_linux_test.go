package network

import (
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"berth/test/testutil"
	"berth/test/testutil/lan"
)

func TestManager_CoexistsWithDocker(t *testing.T) {
	if !runInSubprocess(t, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}) {
		return
	}
	host.RunShell(t, "ip link set lo up")
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	f.startRepairLoop()
	early := f.startPod("early", podNetworkSpec(tcpPort(8070, 80)))

	container := lan.StartDockerContainer(t)
	startServer(t, container, "tcp", ":80", "docker")
	if rules := host.RunShell(t, "iptables -S FORWARD"); !strings.Contains(rules, "-P FORWARD DROP") {
		t.Errorf("expected Docker to set the FORWARD policy to DROP:\n%s", rules)
	}
	waitForResponse(t, outside, "tcp", lan.HostIP+":8070")
	assertAllPathsReachable(t, f, outside)
	assertResponse(t, container, "tcp", lan.HostIP+":8070", "early.1")
	assertResponse(t, early, "tcp", lan.HostIP+":8090", "docker")
	assertPortConflict(t, f, "thief", podNetworkSpec(tcpPort(8090, 80)), "docker")

	for range 2 { // first with Berth's rules, then without
		assertResponse(t, outside, "tcp", lan.HostIP+":8090", "docker "+lan.PeerIP)
		assertResponse(t, host, "tcp", "127.0.0.1:8090", "docker")
		assertResponse(t, container, "tcp", lan.RemoteIP+":8080", "remote "+lan.HostIP)
		f.detachAll()
	}
}

// BenchmarkThroughput measures one TCP stream from another host to a port that Berth or Docker publishes.
func BenchmarkThroughput(b *testing.B) {
	outside := lan.New(b)
	f := newFixture(b, "0000000a")
	servers := []struct {
		name   string
		inside lan.Namespace
		port   int
	}{
		{"docker", lan.StartDockerContainer(b), 8090},
		{"berth", lan.Namespace(f.attachPod("web", 1, podNetworkSpec(tcpPort(8080, 80))).Namespace), 8080},
	}
	testutil.RequireNoError(b, f.Route("web", 1))
	for range 3 {
		for _, server := range servers {
			b.Run(server.name, func(b *testing.B) {
				listener, err := server.inside.Do(func() (net.Listener, error) { return net.Listen("tcp", ":80") })
				testutil.RequireNoError(b, err)
				defer listener.Close()
				sender, err := outside.DialContext(b.Context(), "tcp", fmt.Sprint(lan.HostIP, ":", server.port))
				testutil.RequireNoError(b, err)
				defer sender.Close()
				receiver, err := listener.Accept()
				testutil.RequireNoError(b, err)
				defer receiver.Close()
				block := make([]byte, 32<<10)
				b.SetBytes(int64(len(block)))
				for b.Loop() {
					_, err := sender.Write(block)
					testutil.RequireNoError(b, err)
					_, err = io.ReadFull(receiver, block)
					testutil.RequireNoError(b, err)
				}
			})
		}
	}
}
