package network

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const (
	host lan.Namespace = ""
	// responseTimeout limits the wait for an expected response. noResponseTimeout is the wait for one that must not arrive.
	responseTimeout   = 10 * time.Second
	noResponseTimeout = 100 * time.Millisecond
)

// fixture wraps a Manager with methods that fail the test on error.
type fixture struct {
	*Manager
	t testing.TB
}

// newFixture returns a Manager with the given agent id. Its runs are detached during test cleanup.
func newFixture(t testing.TB, id string) *fixture {
	t.Helper()
	dir, err := os.MkdirTemp("/run", "berth")
	testutil.RequireNoError(t, err)
	f := &fixture{New(Options{ID: id, RunDir: dir, Log: slog.New(slog.NewTextHandler(t.Output(), nil))}), t}
	t.Cleanup(f.detachAll)
	return f
}

func (f *fixture) restartManager() { f.Manager = New(f.opts) }

func (f *fixture) detachAll() {
	runs, err := f.ListRuns()
	testutil.RequireNoError(f.t, err)
	for _, run := range runs {
		testutil.RequireNoError(f.t, f.Detach(run))
	}
}

func (f *fixture) attachPod(name pod.Name, runNumber int, spec *pod.Spec) Attachment {
	f.t.Helper()
	attachment, err := f.Attach(context.Background(), pod.RunID{Pod: name, RunNumber: runNumber}, spec)
	testutil.RequireNoError(f.t, err)
	return attachment
}

// launchRun attaches a run and starts a server on each of its ports, which responds with the run ID.
func (f *fixture) launchRun(name pod.Name, runNumber int, spec *pod.Spec) lan.Namespace {
	f.t.Helper()
	inside := lan.Namespace(f.attachPod(name, runNumber, spec).Namespace)
	for _, port := range spec.Ports() {
		runID := pod.RunID{Pod: name, RunNumber: runNumber}
		startServer(f.t, inside, string(port.Protocol), fmt.Sprint(":", port.ContainerPort), runID.String())
	}
	return inside
}

// startPod launches run 1 of the named pod and routes its ports to that run.
func (f *fixture) startPod(name pod.Name, spec *pod.Spec) lan.Namespace {
	f.t.Helper()
	inside := f.launchRun(name, 1, spec)
	testutil.RequireNoError(f.t, f.Route(name, 1))
	return inside
}

// startRepairLoop runs RunRepairLoop until the test ends. The returned channel receives one value per repair.
func (f *fixture) startRepairLoop() <-chan struct{} {
	m := f.Manager
	ended := make(chan error)
	repaired := make(chan struct{}, 1000)
	go func() {
		ended <- m.RunRepairLoop(f.t.Context(), func(work func() error) {
			if err := work(); err != nil {
				f.t.Log("repair:", err)
			}
			repaired <- struct{}{}
		})
	}()
	f.t.Cleanup(func() { testutil.RequireNoError(f.t, <-ended) })
	return repaired
}

func podNetworkSpec(ports ...pod.Port) *pod.Spec {
	return &pod.Spec{Containers: []pod.Container{{Ports: ports}}}
}

func hostNetworkSpec(ports ...pod.Port) *pod.Spec {
	spec := podNetworkSpec(ports...)
	spec.HostNetwork = true
	return spec
}

func tcpPort(hostPort, port uint16) pod.Port {
	return pod.Port{Protocol: pod.TCP, HostPort: hostPort, ContainerPort: port}
}

func udpPort(hostPort, port uint16) pod.Port {
	return pod.Port{Protocol: pod.UDP, HostPort: hostPort, ContainerPort: port}
}

// startServer responds to each line or datagram with name and the client's IP, until stop is called or the test ends.
func startServer(t testing.TB, namespace lan.Namespace, network, address, name string) (stop func()) {
	t.Helper()
	buildResponse := func(client net.Addr) []byte {
		ip, _, _ := net.SplitHostPort(client.String())
		return []byte(name + " " + ip + "\n")
	}
	closer, err := namespace.Do(func() (io.Closer, error) {
		if network == "udp" {
			return net.ListenPacket(network, address)
		}
		return net.Listen(network, address)
	})
	testutil.RequireNoError(t, err)
	stop = func() { closer.Close() }
	t.Cleanup(stop)
	go func() {
		for packets, ok := closer.(net.PacketConn); ok; {
			_, client, err := packets.ReadFrom(make([]byte, 16))
			if err != nil {
				return
			}
			_, _ = packets.WriteTo(buildResponse(client), client)
		}
		for {
			conn, err := closer.(net.Listener).Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					_, _ = conn.Write(buildResponse(conn.RemoteAddr()))
				}
			}()
		}
	}()
	return stop
}

func roundTrip(conn net.Conn, timeout time.Duration) (string, error) {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := conn.Write([]byte("?\n")); err != nil {
		return "", err
	}
	line, err := bufio.NewReader(conn).ReadString('\n')
	return strings.TrimSpace(line), err
}

func sendRequest(from lan.Namespace, network, address string, timeout time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := from.DialContext(ctx, network, address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return roundTrip(conn, timeout)
}

// assertResponse checks that the response from address starts with expected.
func assertResponse(t testing.TB, from lan.Namespace, network, address, expected string) {
	t.Helper()
	if got, err := sendRequest(from, network, address, responseTimeout); err != nil || !strings.HasPrefix(got, expected) {
		t.Errorf("%s %s from %q: got %q, %v; expected %q", network, address, from, got, err, expected)
	}
}

func waitForResponse(t testing.TB, from lan.Namespace, network, address string) {
	t.Helper()
	testutil.WaitUntil(t, responseTimeout, func() error {
		_, err := sendRequest(from, network, address, noResponseTimeout)
		return err
	})
}

func assertUnreachable(t testing.TB, from lan.Namespace, network, address string) {
	t.Helper()
	if got, err := sendRequest(from, network, address, noResponseTimeout); err == nil {
		t.Errorf("%s %s from %q: unexpected response %q", network, address, from, got)
	}
}

func assertRefused(t testing.TB, from lan.Namespace, network, address string) {
	t.Helper()
	// A local sender gets EPERM from send(2) when its datagram is rejected.
	got, err := sendRequest(from, network, address, responseTimeout)
	if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.EPERM) {
		t.Errorf("%s %s from %q: got %q, %v; expected ECONNREFUSED or EPERM", network, address, from, got, err)
	}
}

// isDatagramDelivered reports whether a datagram with the given source address reaches a listener within timeout. It
// needs no return path.
func isDatagramDelivered(t testing.TB, from lan.Namespace, source, to string, at lan.Namespace, timeout time.Duration) bool {
	t.Helper()
	listener, err := at.Do(func() (net.PacketConn, error) { return net.ListenPacket("udp", to+":7777") })
	testutil.RequireNoError(t, err)
	defer listener.Close()
	conn, err := from.Do(func() (net.Conn, error) {
		return (&net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(source)}}).Dial("udp", to+":7777")
	})
	testutil.RequireNoError(t, err)
	defer conn.Close()
	_, err = conn.Write([]byte("?"))
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, listener.SetDeadline(time.Now().Add(timeout)))
	_, _, err = listener.ReadFrom(make([]byte, 1))
	return err == nil
}

// snapshotHostState returns a dump of all state that the Manager may change outside RunDir.
func snapshotHostState(t testing.TB) string {
	return host.RunShell(t, `ip -o link | cut -d: -f2; ip -4 route show table all; ip rule; ip -6 rule; nft list tables | grep berth || true
		iptables-nft -S; ip6tables-nft -S; grep . /proc/sys/net/ipv4/conf/*/forwarding /proc/sys/net/ipv4/conf/*/route_localnet
		grep . /proc/sys/net/ipv6/conf/*/*forwarding /proc/sys/net/ipv6/conf/*/accept_ra /proc/sys/net/ipv4/conf/*/src_valid_mark
		ip -6 route show table all | grep fdbe: || true
		grep nsfs /proc/self/mounts || true`)
}

func assertHostState(t testing.TB, before string) {
	t.Helper()
	if after := snapshotHostState(t); after != before {
		t.Errorf("host state changed; expected:\n%s\ngot:\n%s", before, after)
	}
}

// setResolver replaces the sandbox's /etc/resolv.conf.
func setResolver(t testing.TB, text string) {
	t.Helper()
	overlay := t.TempDir()
	host.RunShell(t, `cd `+overlay+`; mkdir upper work
		mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work etc /etc; rm -f /etc/resolv.conf`)
	t.Cleanup(func() { testutil.RequireNoError(t, syscall.Unmount("/etc", syscall.MNT_DETACH)) })
	testutil.RequireNoError(t, os.WriteFile("/etc/resolv.conf", []byte(text), 0o644))
}

// runInSubprocess reruns the current test in a child process. It returns true in the child and false in the parent.
func runInSubprocess(t *testing.T, attributes *syscall.SysProcAttr) bool {
	if os.Getenv("TEST_SUBPROCESS") != "" {
		return true
	}
	child := exec.Command("/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "TEST_SUBPROCESS=1")
	child.SysProcAttr = attributes
	if output, err := child.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}
