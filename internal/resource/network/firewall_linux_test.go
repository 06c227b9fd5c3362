package network

import (
	"errors"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

func TestFirewall_HostNetworkPorts(t *testing.T) {
	outside := lan.New(t)
	lan.InstallDefaultDropFirewall(t, "nft")
	before := snapshotHostState(t)
	startServer(t, host, "tcp", ":9999", "undeclared")
	f := newFixture(t, "0000000a")
	spec := hostNetworkSpec(tcpPort(0, 8080), udpPort(0, 8081))
	f.startPod("web", spec)
	hadRules := snapshotHostState(t)
	f.restartManager()
	f.attachPod("web", 2, spec)
	testutil.RequireNoError(t, f.Detach(pod.RunID{Pod: "web", RunNumber: 1}))
	assertHostState(t, hadRules)
	for _, address := range []string{lan.HostIP, "[" + lan.HostIPv6 + "]"} {
		assertResponse(t, outside, "tcp", address+":8080", "web.1")
		assertResponse(t, outside, "udp", address+":8081", "web.1")
		assertUnreachable(t, outside, "tcp", address+":9999")
	}
	f.detachAll()
	assertHostState(t, before)
}

func TestFirewall_AllowAllWithoutDuplicates(t *testing.T) {
	outside := lan.New(t)
	lan.InstallDefaultDropFirewall(t, "nft")
	before := snapshotHostState(t)
	startServer(t, host, "tcp", ":9999", "any")
	f := newFixture(t, "0000000a")
	spec := hostNetworkSpec()
	spec.Compat.OpenFirewall = true
	for runNumber := 1; runNumber <= 3; runNumber++ {
		f.attachPod("container", runNumber, spec)
		f.restartManager()
	}
	assertResponse(t, outside, "tcp", lan.HostIP+":9999", "any")
	assertUnreachable(t, outside, "tcp", "["+lan.HostIPv6+"]:9999")
	if state := snapshotHostState(t); strings.Count(state, "berth-") != 6 {
		t.Errorf("expected 6 rules (3 protocols in 2 chains):\n%s", state)
	}
	f.detachAll()
	assertHostState(t, before)
}

func TestFirewall_PreservesSpecificDropRules(t *testing.T) {
	outside := lan.New(t)
	lan.InstallDefaultDropFirewall(t, "nft")
	host.RunShell(t, `iptables -P INPUT ACCEPT; iptables -A INPUT -p tcp --dport 8081 -m comment --comment 'no " -j ACCEPT' -j DROP
		iptables -N rest; iptables -A rest -m conntrack --ctstate NEW -j REJECT; iptables -A INPUT -i lan0 -j rest`)
	before := snapshotHostState(t)
	f := newFixture(t, "0000000a")
	f.startPod("web", hostNetworkSpec(tcpPort(0, 8080), tcpPort(0, 8081)))
	assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.1")
	assertUnreachable(t, outside, "tcp", lan.HostIP+":8081")
	f.detachAll()
	assertHostState(t, before)
}

func TestOpenPort_CloseAndAgentRestart(t *testing.T) {
	outside := lan.New(t)
	lan.InstallDefaultDropFirewall(t, "nft")
	before := snapshotHostState(t)
	startServer(t, host, "tcp", ":8099", "health")
	f := newFixture(t, "0000000a")
	closePort, err := f.OpenPort(netip.MustParseAddrPort("[::]:8099"))
	testutil.RequireNoError(t, err)
	assertResponse(t, outside, "tcp", lan.HostIP+":8099", "health")
	testutil.RequireNoError(t, closePort())
	assertHostState(t, before)

	_, err = f.OpenPort(netip.MustParseAddrPort(lan.HostIP + ":8099"))
	testutil.RequireNoError(t, err)
	assertResponse(t, outside, "tcp", lan.HostIP+":8099", "health")
	f.restartManager()
	f.startRepairLoop()
	testutil.WaitUntil(t, responseTimeout, func() error {
		if snapshotHostState(t) != before {
			return errors.New("the rules for the port of the previous agent still exist")
		}
		return nil
	})
}

func TestRunRepairLoop_RestoresRules(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	repaired := f.startRepairLoop()
	f.startPod("web", podNetworkSpec(tcpPort(8080, 80), udpPort(8080, 80)))
	f.startPod("plain", hostNetworkSpec(tcpPort(0, 8081)))
	flow, err := outside.DialContext(t.Context(), "udp", lan.HostIP+":8080")
	testutil.RequireNoError(t, err)
	defer flow.Close()
	for _, disruption := range []string{
		"nft flush ruleset",
		"nft flush chain ip berth-0000000a publish",
		"nft flush map ip berth-0000000a targets",
		"nft 'flush ruleset; add table ip berth-0000000a; add set ip berth-0000000a held { type mark; }'",
		"echo 0 >/proc/sys/net/ipv4/conf/lan0/forwarding",
		"echo 1 >/proc/sys/net/ipv4/ip_forward; echo 0 >/proc/sys/net/ipv4/ip_forward",
		"", // Install a default-drop firewall after the pods have started.
		"iptables -F FORWARD",
		"iptables -I INPUT 3 -j DROP",
	} {
		t.Log(disruption)
		host.RunShell(t, disruption)
		if disruption == "" {
			lan.InstallDefaultDropFirewall(t, "nft")
		}
		waitForResponse(t, outside, "tcp", lan.HostIP+":8080")
		waitForResponse(t, outside, "tcp", lan.HostIP+":8081")
		testutil.WaitUntil(t, responseTimeout, func() error {
			_, err := roundTrip(flow, noResponseTimeout)
			return err
		})
	}

	// Repairs must stop once the state has converged.
	for repairCount := 0; ; repairCount++ {
		select {
		case <-repaired:
			if repairCount > 100 {
				t.Fatal("the repair loop did not converge after 100 repairs")
			}
		case <-time.After(4 * minRepairInterval):
			return
		}
	}
}

// TestFirewall_LegacyBackend runs in its own network namespace, because a legacy table cannot be deleted.
func TestFirewall_LegacyBackend(t *testing.T) {
	if !runInSubprocess(t, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}) {
		return
	}
	host.RunShell(t, "ip link set lo up")
	outside := lan.New(t)
	lan.InstallDefaultDropFirewall(t, "legacy")
	f := newFixture(t, "0000000a")
	assertAllPathsReachable(t, f, outside)
	host.RunShell(t, "iptables-legacy -F FORWARD")
	assertUnreachable(t, outside, "tcp", lan.HostIP+":8080")
	testutil.RequireNoError(t, f.firewall.RepairRules())
	assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.1")
	f.detachAll()
	if rules := host.RunShell(t, "iptables-legacy -S"); strings.Contains(rules, "berth") {
		t.Errorf("rules remain after Detach:\n%s", rules)
	}
}

func TestAttach_HostNetworkUnprivileged(t *testing.T) {
	if !runInSubprocess(t, nil) {
		return
	}
	f := newFixture(t, "0000000a")
	const nobody = 65534
	testutil.RequireNoError(t, os.Chown(f.opts.RunDir, nobody, nobody))
	testutil.RequireNoError(t, syscall.Setuid(nobody))
	f.startRepairLoop()
	f.startPod("plain", hostNetworkSpec())
	f.startPod("web", hostNetworkSpec(tcpPort(0, 8080)))
	assertResponse(t, host, "tcp", f.Address(pod.RunID{Pod: "web", RunNumber: 1}).String()+":8080", "web.1")
	if _, err := f.Attach(t.Context(), pod.RunID{Pod: "own", RunNumber: 1}, podNetworkSpec()); !errors.Is(err, os.ErrPermission) {
		t.Errorf("Attach with a pod network: expected os.ErrPermission, got %v", err)
	}
}
