package network

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

func TestRoute_SwitchUnderLoad(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	spec := podNetworkSpec(tcpPort(8080, 80))
	f.startPod("web", spec)
	f.launchRun("web", 2, spec)

	const maxRounds = 5000
	clients := map[string]lan.Namespace{lan.LoadBalancerIP + ":8080": outside, lan.HostIP + ":8080": host, "127.0.0.1:8080": host}
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	var rounds atomic.Int64
	defer load.Wait()
	defer stop()
	for address, from := range clients {
		established, err := from.DialContext(ctx, "tcp", address)
		testutil.RequireNoError(t, err)
		load.Go(func() {
			defer established.Close()
			for i := 0; i < maxRounds && ctx.Err() == nil && !t.Failed(); i++ {
				assertResponse(t, from, "tcp", address, "web.")
				if got, err := roundTrip(established, responseTimeout); !strings.HasPrefix(got, "web.1") {
					t.Errorf("established connection to %s: got %q, %v", address, got, err)
				}
				rounds.Add(1)
			}
		})
	}
	handles := func() string {
		return host.RunShell(t, "nft -a list table ip berth-0000000a | grep -E '(table|chain|set|map) .*\\{ #'")
	}
	before := handles()
	defer func() {
		if after := handles(); after != before {
			t.Errorf("chains or sets were replaced, which is not atomic:\n%s\n%s", before, after)
		}
	}()
	for i := 1; i < maxRounds && (i <= 100 || rounds.Load() < 1000) && !t.Failed(); i++ {
		if i%5 == 0 {
			f.restartManager() // The next Route rewrites the whole table.
		}
		runNumber := 1 + i%2
		testutil.RequireNoError(t, f.Route("web", runNumber))
		assertResponse(t, outside, "tcp", lan.HostIP+":8080", fmt.Sprint("web.", runNumber))
	}
}

func TestRoute_NoRunAndUDPFlows(t *testing.T) {
	outside := lan.New(t)
	lan.InstallDefaultDropFirewall(t, "nft")
	f := newFixture(t, "0000000a")
	spec := podNetworkSpec(tcpPort(8080, 80), udpPort(8080, 80))
	f.launchRun("web", 1, spec)
	f.launchRun("web", 2, spec)
	assertRefused(t, outside, "tcp", lan.HostIP+":8080")

	testutil.RequireNoError(t, f.Route("web", 1))
	established, err := outside.DialContext(t.Context(), "tcp", lan.HostIP+":8080")
	testutil.RequireNoError(t, err)
	defer established.Close()
	flow, err := outside.DialContext(t.Context(), "udp", lan.HostIP+":8080")
	testutil.RequireNoError(t, err)
	defer flow.Close()
	for _, runNumber := range []int{1, 2, 1, 2} {
		testutil.RequireNoError(t, f.Route("web", runNumber))
		if got, err := roundTrip(flow, responseTimeout); !strings.HasPrefix(got, fmt.Sprint("web.", runNumber)) {
			t.Errorf("routed to %d, a UDP flow got %q, %v", runNumber, got, err)
		}
	}

	testutil.RequireNoError(t, f.Route("web", 0))
	for _, network := range []string{"tcp", "udp"} {
		assertRefused(t, outside, network, lan.HostIP+":8080")
		assertRefused(t, host, network, lan.HostIP+":8080")
		assertRefused(t, host, network, "127.0.0.1:8080")
	}
	if got, err := roundTrip(established, responseTimeout); !strings.HasPrefix(got, "web.1") {
		t.Errorf("an established connection got %q, %v", got, err)
	}
	if err := f.Route("web", 3); err == nil {
		t.Error("expected an error from Route for a run that is not attached")
	}
}

func TestRouteStabilizing_SurvivesAttachAndDetach(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	spec := podNetworkSpec(tcpPort(8080, 80))
	f.startPod("web", spec)
	f.attachPod("web", 2, spec) // Run 2 has no listener, as after a crash.
	assertClientTimeout := func(when string) {
		t.Helper()
		if _, err := sendRequest(outside, "tcp", lan.HostIP+":8080", noResponseTimeout); !os.IsTimeout(err) {
			t.Errorf("%s: got %v, expected a timeout while the client retransmits its SYN", when, err)
		}
	}
	testutil.RequireNoError(t, f.RouteStabilizing("web", 2))
	assertClientTimeout("while stabilizing")
	f.attachPod("web", 3, spec)
	assertClientTimeout("after attaching run 3")
	testutil.RequireNoError(t, f.RouteStabilizing("web", 2))
	testutil.RequireNoError(t, f.Detach(pod.RunID{Pod: "web", RunNumber: 3}))
	assertClientTimeout("after detaching run 3")

	testutil.RequireNoError(t, f.Route("web", 2))
	assertRefused(t, outside, "tcp", lan.HostIP+":8080")
}

func TestDetach_DrainsSendBuffers(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	web := lan.Namespace(f.attachPod("web", 1, podNetworkSpec(tcpPort(8080, 80))).Namespace)
	testutil.RequireNoError(t, f.Route("web", 1))
	listener, err := web.Do(func() (net.Listener, error) { return net.Listen("tcp", ":80") })
	testutil.RequireNoError(t, err)
	defer listener.Close()
	client, err := outside.DialContext(t.Context(), "tcp", lan.HostIP+":8080")
	testutil.RequireNoError(t, err)
	defer client.Close()
	server, err := listener.Accept()
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, server.SetDeadline(time.Now().Add(noResponseTimeout)))
	sent, _ := server.Write(make([]byte, 32<<20)) // Fill the socket buffers.
	testutil.RequireNoError(t, server.Close())

	var detach errgroup.Group
	detach.Go(func() error { return f.Detach(pod.RunID{Pod: "web", RunNumber: 1}) })
	time.Sleep(noResponseTimeout) // Simulate a slow client.
	testutil.RequireNoError(t, client.SetDeadline(time.Now().Add(responseTimeout)))
	if got, err := io.Copy(io.Discard, client); err != nil || got != int64(sent) {
		t.Errorf("got %d of %d bytes: %v", got, sent, err)
	}
	testutil.RequireNoError(t, detach.Wait())
}

func assertPortConflict(t *testing.T, f *fixture, name pod.Name, spec *pod.Spec, owner string) {
	t.Helper()
	run := pod.RunID{Pod: name, RunNumber: 99}
	if _, err := f.Attach(t.Context(), run, spec); err == nil || errdefs.IsPermanent(err) || !strings.Contains(err.Error(), owner) {
		t.Errorf("got %v, expected a retryable error that contains %q", err, owner)
	}
	if f.Address(run).IsValid() {
		t.Error("the run has an address although Attach failed")
	}
}

func TestAttach_PortConflicts(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	f.startPod("web", podNetworkSpec(tcpPort(8080, 80)))
	startServer(t, host, "tcp", "127.0.0.1:9000", "daemon")
	startServer(t, host, "udp", ":9001", "daemon")
	f.restartManager()
	assertPortConflict(t, f, "other", podNetworkSpec(tcpPort(8080, 80)), "pod web")
	assertPortConflict(t, f, "other", hostNetworkSpec(tcpPort(0, 8080)), "pod web")
	assertPortConflict(t, f, "web", podNetworkSpec(tcpPort(8080, 80), tcpPort(9000, 90)), fmt.Sprint("process ", os.Getpid()))
	assertPortConflict(t, f, "other", hostNetworkSpec(udpPort(0, 9001)), "process")
	assertPortConflict(t, f, "other", podNetworkSpec(pod.Port{HostPort: 1, ContainerPort: 1, HostIP: lan.PeerIP}), "does not have")
	f.attachPod("other", 1, podNetworkSpec(udpPort(8080, 80), tcpPort(9001, 80)))

	// Move the pod to the host network and back.
	f.attachPod("web", 2, hostNetworkSpec(tcpPort(0, 8080)))
	assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.1")
	startServer(t, host, "tcp", ":8080", "web.2")
	testutil.RequireNoError(t, f.Route("web", 2))
	assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.2")
	testutil.RequireNoError(t, f.Detach(pod.RunID{Pod: "web", RunNumber: 1}))
	assertPortConflict(t, f, "web", podNetworkSpec(tcpPort(9000, 90)), "process")
	f.launchRun("web", 3, podNetworkSpec(tcpPort(8080, 80)))
	assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.2")
	testutil.RequireNoError(t, f.Route("web", 3))
	assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.3")
}

func TestAttach_UndeclaredPortOfSamePod(t *testing.T) {
	f := newFixture(t, "0000000a")
	f.attachPod("web", 1, hostNetworkSpec())
	startServer(t, host, "tcp", ":8080", "web.1")
	assertPortConflict(t, f, "web", podNetworkSpec(tcpPort(8080, 80)), "process")

	// Move the test process into the run's cgroup.
	root := "/sys/fs/cgroup"
	if _, err := os.Stat(root + "/cgroup.controllers"); err != nil {
		root += "/pids"
	}
	home := host.RunShell(t, "dirname \"$(grep -rlx --include=cgroup.procs $PPID "+root+")\"")
	host.RunShell(t, "mkdir "+root+"/web.1+app+1; echo $PPID >"+root+"/web.1+app+1/cgroup.procs")
	defer host.RunShell(t, "rmdir "+root+"/web.1+app+1")
	defer host.RunShell(t, "echo $PPID >"+strings.TrimSpace(home)+"/cgroup.procs")
	f.attachPod("web", 2, podNetworkSpec(tcpPort(8080, 80)))
}

func TestRoute_ManyPorts(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	var ports []pod.Port
	for i := range uint16(2000) {
		ports = append(ports, udpPort(10000+i, 80))
	}
	for runNumber := 1; runNumber <= 2; runNumber++ {
		namespace := lan.Namespace(f.attachPod("media", runNumber, podNetworkSpec(ports...)).Namespace)
		startServer(t, namespace, "udp", ":80", fmt.Sprint("media.", runNumber))
		f.restartManager()
		testutil.RequireNoError(t, f.Route("media", runNumber))
		assertResponse(t, outside, "udp", lan.HostIP+":11999", fmt.Sprint("media.", runNumber))
	}
}

func TestAttach_ConcurrentPods(t *testing.T) {
	outside := lan.New(t)
	lan.InstallDefaultDropFirewall(t, "nft")
	before := snapshotHostState(t)
	f := newFixture(t, "0000000a")
	const pods = 50
	forEachPod := func(f func(run pod.RunID, port uint16) error) {
		var group errgroup.Group
		for i := range uint16(pods) {
			group.Go(func() error { return f(pod.RunID{Pod: pod.Name(fmt.Sprint("p", i)), RunNumber: 1}, 9000+i) })
		}
		testutil.RequireNoError(t, group.Wait())
	}
	forEachPod(func(run pod.RunID, port uint16) error {
		attachment, err := f.Attach(t.Context(), run, podNetworkSpec(tcpPort(port, 80)))
		if err != nil {
			return err
		}
		startServer(t, lan.Namespace(attachment.Namespace), "tcp", ":80", run.String())
		err = f.Route(run.Pod, 1)
		assertResponse(t, outside, "tcp", fmt.Sprint(lan.HostIP, ":", port), run.String())
		return err
	})
	forEachPod(func(run pod.RunID, _ uint16) error { return f.Detach(run) })
	assertHostState(t, before)
}

// TestManager_CrashRecovery kills a process that attaches, routes and detaches in a loop, each time after a different delay.
func TestManager_CrashRecovery(t *testing.T) {
	spec := podNetworkSpec(tcpPort(8080, 80), udpPort(8080, 80))
	if dir := os.Getenv("CHILD_RUN_DIR"); dir != "" {
		child := &fixture{New(Options{ID: "0000000a", RunDir: dir}), t}
		for range 100 {
			fmt.Print("a")
			child.attachPod("web", 1, spec)
			testutil.RequireNoError(t, child.Route("web", 1))
			fmt.Print("d")
			child.detachAll()
		}
		return
	}
	outside := lan.New(t)
	lan.InstallDefaultDropFirewall(t, "nft")
	before := snapshotHostState(t)
	f := newFixture(t, "0000000a")
	for i := range 12 {
		child := exec.Command(os.Args[0], "-test.run=^TestManager_CrashRecovery$")
		child.Env = append(os.Environ(), "CHILD_RUN_DIR="+f.opts.RunDir)
		child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		steps, err := child.StdoutPipe()
		testutil.RequireNoError(t, err)
		testutil.RequireNoError(t, child.Start())
		_, err = io.ReadFull(steps, make([]byte, 1+i/6))
		testutil.RequireNoError(t, err)
		time.Sleep(time.Duration(i%6*(i%6)) * time.Millisecond)
		testutil.RequireNoError(t, syscall.Kill(-child.Process.Pid, syscall.SIGKILL))
		_ = child.Wait() // The error is the SIGKILL.

		f.restartManager()
		if i%2 == 0 {
			f.startPod("web", spec)
			assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.1")
		}
		f.detachAll()
		testutil.WaitUntil(t, responseTimeout, func() error {
			testutil.RequireNoError(t, f.repairTable())
			if after := snapshotHostState(t); after != before {
				return fmt.Errorf("host state after kill %d:\n%s", i, after)
			}
			return nil
		})
	}
}

// BenchmarkAttachAndRoute measures Attach and Route for one run while other pods are attached.
func BenchmarkAttachAndRoute(b *testing.B) {
	for _, c := range []struct {
		others   uint16
		firewall bool
	}{{0, false}, {2, false}, {200, false}, {0, true}, {2, true}} {
		b.Run(fmt.Sprint(c.others, " others, firewall ", c.firewall), func(b *testing.B) {
			lan.New(b)
			if c.firewall {
				lan.InstallDefaultDropFirewall(b, "nft")
			}
			f := newFixture(b, "0000000a")
			for i := range c.others {
				f.attachPod(pod.Name(fmt.Sprint("p", i)), 1, podNetworkSpec(tcpPort(9000+i, 80)))
			}
			for b.Loop() {
				f.attachPod("web", 1, podNetworkSpec(tcpPort(8080, 80)))
				testutil.RequireNoError(b, f.Route("web", 1))
				b.StopTimer()
				testutil.RequireNoError(b, f.Detach(pod.RunID{Pod: "web", RunNumber: 1}))
				time.Sleep(noResponseTimeout) // The kernel frees the namespace asynchronously.
				b.StartTimer()
			}
		})
	}
}
