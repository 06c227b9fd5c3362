package network

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/internal/resource/network/names"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

func (f *fixture) declarePods(specs map[pod.Name]*pod.Spec) {
	f.t.Helper()
	declarations := map[pod.Name]Declaration{}
	for name, spec := range specs {
		declarations[name] = Declaration{Others: []*pod.Spec{spec}}
	}
	testutil.RequireNoError(f.t, f.SetDeclarations(declarations))
}

// resolveName returns the address that name has for a pod outside of every application.
func (f *fixture) resolveName(name string) string {
	f.t.Helper()
	addresses := f.zone.Resolve(names.Client{}, name)
	if len(addresses) != 1 {
		f.t.Fatalf("%s has the addresses %v, expected one", name, addresses)
	}
	return addresses[0].String()
}

func newServiceSpec(targetPort uint16) *pod.Spec {
	spec := podNetworkSpec(tcpPort(0, targetPort), udpPort(0, targetPort))
	spec.Policy.Services = []pod.Service{{Name: "api", Namespace: "default", Ports: []pod.ServicePort{
		{Protocol: pod.TCP, Port: 80, TargetPort: targetPort}, {Protocol: pod.UDP, Port: 80, TargetPort: targetPort},
	}}}
	return spec
}

func newComposeSpec(hostPort uint16, networks ...string) *pod.Spec {
	spec := podNetworkSpec(tcpPort(hostPort, 80))
	spec.Membership.Application = "shop"
	for _, name := range networks {
		spec.Membership.Networks = append(spec.Membership.Networks, pod.NetworkAttachment{Name: name, Internal: name == "internal"})
	}
	return spec
}

func TestNames_FollowTheRoutedRun(t *testing.T) {
	outside := lan.New(t)
	lan.InstallDefaultDropFirewall(t, "nft")
	before := snapshotHostState(t)
	f := newFixture(t, "0000000a")
	specs := map[pod.Name]*pod.Spec{"web": newServiceSpec(8080), "client": podNetworkSpec()}
	f.declarePods(specs)
	client := f.startPod("client", specs["client"])
	clientAddress := f.Address(pod.RunID{Pod: "client", RunNumber: 1}).String()
	podAddress, serviceAddress := f.resolveName("web.berth.internal"), f.resolveName("api.default.svc.cluster.local")
	assertRefused(t, client, "tcp", podAddress+":8080")
	web := f.launchRun("web", 1, specs["web"])
	assertRefused(t, host, "tcp", serviceAddress+":80")

	testutil.RequireNoError(t, f.Route("web", 1))
	assertResponse(t, client, "tcp", podAddress+":8080", "web.1 "+clientAddress)
	assertResponse(t, client, "udp", serviceAddress+":80", "web.1 "+clientAddress)
	assertResponse(t, host, "tcp", serviceAddress+":80", "web.1 "+lan.HostIP)
	assertResponse(t, host, "udp", podAddress+":8080", "web.1")
	assertResponse(t, web, "tcp", serviceAddress+":80", "web.1")
	assertRefused(t, client, "tcp", serviceAddress+":8080")
	outside.RunShell(t, "ip route add "+f.routing.Range.String()+" via "+lan.HostIP)
	assertUnreachable(t, outside, "tcp", serviceAddress+":80")
	assertUnreachable(t, outside, "tcp", podAddress+":8080")

	flow, err := client.DialContext(t.Context(), "udp", serviceAddress+":80")
	testutil.RequireNoError(t, err)
	defer flow.Close()
	assertFlowResponse := func(expected string) {
		t.Helper()
		response, err := roundTrip(flow, responseTimeout)
		testutil.RequireNoError(t, err)
		testutil.AssertContains(t, response, expected)
	}
	assertFlowResponse("web.1")
	f.launchRun("web", 2, newServiceSpec(9090))
	f.restartManager() // The starter routes with the stored names alone.
	testutil.RequireNoError(t, f.Route("web", 2))
	assertFlowResponse("web.2")
	assertResponse(t, client, "tcp", serviceAddress+":80", "web.2")

	testutil.RequireNoError(t, os.Remove(f.getNamesPath()), os.Remove(f.allocations.recordPath("web")))
	f.restartManager()
	f.declarePods(specs)
	testutil.AssertEqual(t, "address after the loss of the records", f.resolveName("web.berth.internal"), podAddress)
	assertResponse(t, client, "tcp", podAddress+":9090", "web.2")
	f.detachAll()
	assertHostState(t, before)
}

func TestNames_HostNetwork(t *testing.T) {
	lan.New(t)
	before := snapshotHostState(t)
	f := newFixture(t, "0000000a")
	hostsFile := filepath.Join(t.TempDir(), "hosts")
	f.opts.ListHostsFiles = func(pod.RunID) []string { return []string{hostsFile} }
	testutil.RequireNoError(t, os.WriteFile(hostsFile, []byte("127.0.0.1 localhost\n"), 0o644))
	specs := map[pod.Name]*pod.Spec{"web": hostNetworkSpec(tcpPort(0, 8080)), "other": hostNetworkSpec()}
	f.declarePods(specs)
	f.startPod("web", specs["web"])
	assertHostState(t, before)
	testutil.RequireNoError(t, f.UpdateHostsFile(pod.RunID{Pod: "web", RunNumber: 1}))
	content, err := os.ReadFile(hostsFile)
	testutil.RequireNoError(t, err)
	testutil.AssertContains(t, string(content), lan.HostIP+"\tother.berth.internal")

	specs["web"].Policy.Services = newServiceSpec(8080).Policy.Services
	testutil.RequireNoError(t, f.SetDeclarations(map[pod.Name]Declaration{"web": {Runs: map[int]*pod.Spec{1: specs["web"]}}}))
	assertResponse(t, host, "tcp", f.resolveName("api")+":80", "web.1")
	content, err = os.ReadFile(hostsFile)
	testutil.RequireNoError(t, err)
	if strings.Contains(string(content), lan.HostIP+"\tother.berth.internal") {
		t.Errorf("the hosts file has a deleted pod:\n%s", content)
	}
	f.declarePods(map[pod.Name]*pod.Spec{"web": hostNetworkSpec()})
	assertHostState(t, before)
}

func TestNames_SinglePodHasNoVirtualAddress(t *testing.T) {
	f := newFixture(t, "0000000a")
	f.declarePods(map[pod.Name]*pod.Spec{"web": podNetworkSpec()})
	attachment := f.attachPod("web", 1, podNetworkSpec())
	testutil.AssertContains(t, string(attachment.Hosts), attachment.Address.String()+"\tweb\tweb.berth.internal\n")
	testutil.AssertEqual(t, "virtual address count", len(f.names.Addresses), 0)
	if _, err := os.Stat(names.GetZoneFile(f.opts.RunDir)); !os.IsNotExist(err) {
		t.Errorf("expected no zone file, got error %v", err)
	}
}

func TestIsolation_ComposeNetworks(t *testing.T) {
	outside := lan.New(t)
	f := newFixture(t, "0000000a")
	specs := map[pod.Name]*pod.Spec{
		"proxy": newComposeSpec(0, "front"), "web": newComposeSpec(0, "front", "internal"), "db": newComposeSpec(0, "internal"),
		"admin": newComposeSpec(8080, "admin"), "plain": podNetworkSpec(tcpPort(0, 80)),
	}
	f.declarePods(specs)
	namespaces := map[pod.Name]lan.Namespace{"plain": f.startPod("plain", specs["plain"]), "admin": f.startPod("admin", specs["admin"])}
	for _, name := range []pod.Name{"proxy", "web", "db"} {
		namespaces[name] = f.launchRun(name, 1, specs[name]) // A Compose service is reachable before it is routed.
	}
	for _, c := range []struct {
		client, server pod.Name
		isAllowed      bool
	}{
		{"proxy", "web", true}, {"web", "db", true}, {"db", "web", true}, {"db", "db", true}, {"plain", "db", true}, {"proxy", "plain", true},
		{"proxy", "db", false}, {"db", "proxy", false}, {"proxy", "admin", false}, {"db", "plain", false},
	} {
		record := f.allocations.pods[c.server].Runs[1]
		for _, address := range append(record.listAddresses(), netip.MustParseAddr(f.resolveName(names.FormatPodName(c.server)))) {
			if target := netip.AddrPortFrom(address, 80).String(); c.isAllowed {
				assertResponse(t, namespaces[c.client], "tcp", target, string(c.server))
			} else {
				assertRefused(t, namespaces[c.client], "tcp", target)
			}
		}
	}
	assertResponse(t, namespaces["proxy"], "tcp", lan.HostIP+":8080", "admin.1")

	startServer(t, outside, "tcp", ":90", "outside")
	startServer(t, host, "tcp", ":90", "host")
	gateway := f.routing.gatewayAddress().String()
	for _, address := range []string{lan.RemoteIP + ":90", lan.HostIP + ":90", gateway + ":90", lan.HostIP + ":8080"} {
		assertResponse(t, namespaces["web"], "tcp", address, "")
		assertRefused(t, namespaces["db"], "tcp", address)
	}
	assertResponse(t, host, "tcp", f.Address(pod.RunID{Pod: "db", RunNumber: 1}).String()+":80", "db.1")
}

func TestFindVirtualAddress_UsesUpperHalf(t *testing.T) {
	used := map[netip.Addr]bool{}
	for range 3 {
		address, found := findVirtualAddress(netip.MustParsePrefix("10.0.0.8/29"), "web", used)
		if lastByte := address.As4()[3]; !found || lastByte < 12 || lastByte > 14 {
			t.Fatalf("got %v, %t; expected an address from 10.0.0.12 to 10.0.0.14", address, found)
		}
		used[address] = true
	}
	if address, found := findVirtualAddress(netip.MustParsePrefix("10.0.0.8/29"), "web", used); found {
		t.Errorf("got %v from an exhausted range", address)
	}
}
