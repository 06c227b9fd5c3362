package network

import (
	"maps"
	"net/netip"
	"slices"
	"testing"

	"berth/internal/pod"
	"berth/internal/resource/network/nftables"
	"berth/test/testutil"
)

func TestFilterUnreserved_Owners(t *testing.T) {
	anyAddress := portBinding{Protocol: pod.TCP, Port: 80}
	loopback := portBinding{Protocol: pod.TCP, IP: netip.MustParseAddr("127.0.0.1"), Port: 80}
	otherProtocol := portBinding{Protocol: pod.UDP, Port: 80}
	released := portBinding{Protocol: pod.TCP, Port: 81}
	store := allocationStore{pods: map[pod.Name]podRecord{"web": {Runs: map[int]runRecord{
		1: {Ports: []portBinding{released}, Released: true},
		2: {Ports: []portBinding{anyAddress}},
	}}}}
	for name, ports := range map[pod.Name][]portBinding{
		"web":   {loopback, otherProtocol, released},
		"other": {otherProtocol, released},
	} {
		actual, err := store.filterUnreserved(name, ports)
		if expected := []portBinding{otherProtocol, released}; err != nil || !slices.Equal(actual, expected) {
			t.Errorf("pod %s: expected %v, got %v, %v", name, expected, actual, err)
		}
	}
	if _, err := store.filterUnreserved("other", []portBinding{loopback}); err == nil {
		t.Errorf("expected %v to conflict with %v of another pod", loopback, anyAddress)
	}
}

func TestAllocateAddress_RoundRobin(t *testing.T) {
	manager := New(Options{ID: "0000000a"})
	manager.routing = routingRecord{Range: netip.MustParsePrefix("10.0.0.0/29")}
	manager.allocations.pods = map[pod.Name]podRecord{"web": {Runs: map[int]runRecord{1: {Address: netip.MustParseAddr("10.0.0.4")}}}}
	var actual []string
	for range 5 {
		address, err := manager.allocateAddress()
		testutil.RequireNoError(t, err)
		actual = append(actual, address.String())
	}
	// The network address, the gateway, the address in use and the broadcast address are skipped.
	testutil.AssertDeepEqual(t, actual, []string{"10.0.0.2", "10.0.0.3", "10.0.0.5", "10.0.0.6", "10.0.0.2"})
}

func TestBuildPortTargets_RunStates(t *testing.T) {
	binding := portBinding{Protocol: pod.TCP, Port: 8080, ContainerPort: 80}
	port := binding.listTablePorts()[0]
	target := netip.MustParseAddrPort("198.18.0.2:80")
	podRun := runRecord{Address: target.Addr(), Ports: []portBinding{binding}}
	hostRun := runRecord{HostNetwork: true, Ports: []portBinding{binding}}
	releasedRun := podRun
	releasedRun.Released = true
	for name, test := range map[string]struct {
		record   podRecord
		expected nftables.PortTargets
	}{
		"not routed": {podRecord{Runs: map[int]runRecord{1: podRun}}, nftables.PortTargets{port: {}}},
		"stabilizing": {
			podRecord{RoutedRun: 1, Stabilizing: true, Runs: map[int]runRecord{1: podRun}},
			nftables.PortTargets{port: {AddrPort: target, Stabilizing: true}},
		},
		"routed beside a host network run": {
			podRecord{RoutedRun: 1, Runs: map[int]runRecord{1: podRun, 2: hostRun}},
			nftables.PortTargets{port: {AddrPort: target}},
		},
		"routed to a host network run": {podRecord{RoutedRun: 2, Runs: map[int]runRecord{1: podRun, 2: hostRun}}, nil},
		"released":                     {podRecord{RoutedRun: 1, Runs: map[int]runRecord{1: releasedRun}}, nil},
	} {
		if actual := test.record.buildPortTargets(); !maps.Equal(actual, test.expected) {
			t.Errorf("%s: expected %v, got %v", name, test.expected, actual)
		}
	}
}
