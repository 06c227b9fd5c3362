package network

import (
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

func TestRecovery_DamagedFiles(t *testing.T) {
	for name, damage := range map[string]string{
		"deleted":    "rm -r pods shared.json firewall",
		"truncated":  "truncate -s 9 pods/* shared.json",
		"no content": "for f in pods/* shared.json; do echo '{}' >$f; done",
		"one file":   "rm shared.json",
	} {
		t.Run(name, func(t *testing.T) {
			outside := lan.New(t)
			lan.InstallDefaultDropFirewall(t, "nft")
			setResolver(t, "nameserver 127.0.0.53\n")
			startServer(t, host, "udp", "127.0.0.53:53", "resolver")
			startServer(t, outside, "tcp", lan.RemoteIP+":80", "stand-in")
			before := snapshotHostState(t)
			f := newFixture(t, "0000000a")
			f.opts.MetadataHost = lan.RemoteIP
			spec := podNetworkSpec(withHostIP("::", tcpPort(8080, 80)))
			spec.BlockMetadata = true
			web := f.startPod("web", spec)
			f.launchRun("web", 2, spec)
			hostSpec := hostNetworkSpec(tcpPort(0, 8081))
			f.startPod("plain", hostSpec)
			address := f.Address(pod.RunID{Pod: "web", RunNumber: 1})

			host.RunShell(t, "cd "+f.allocations.dir+"; "+damage)
			f.restartManager()
			testutil.RequireNoError(t, f.repairTable())
			testutil.AssertEqual(t, "address", f.Address(pod.RunID{Pod: "web", RunNumber: 1}), address)
			f.startPod("new", podNetworkSpec(tcpPort(8082, 80)))
			assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.1")
			assertResponse(t, outside, "tcp", hostIPv6+":8080", "web.1")
			assertResponse(t, outside, "tcp", lan.HostIP+":8082", "new.1")
			assertResponse(t, web, "udp", f.routing.gatewayAddress().String()+":53", "resolver")
			assertRefused(t, web, "tcp", lan.RemoteIP+":80")
			assertPortConflict(t, f, "other", podNetworkSpec(tcpPort(8080, 80)), "pod web")

			// The kernel does not know the ports of a run that is not routed, or that uses the host network.
			testutil.RequireNoError(t, f.RestoreRun(pod.RunID{Pod: "web", RunNumber: 2}, spec, false), f.Route("web", 2))
			testutil.RequireNoError(t, f.RestoreRun(pod.RunID{Pod: "plain", RunNumber: 1}, hostSpec, true), f.firewall.RepairRules())
			assertResponse(t, outside, "tcp", hostIPv6+":8080", "web.2")
			assertResponse(t, outside, "tcp", lan.HostIP+":8081", "plain.1")
			f.detachAll()
			assertHostState(t, before)
		})
	}
}

func TestRestoreRun_IgnoresRunThatHasEnded(t *testing.T) {
	f := newFixture(t, "0000000a")
	run := pod.RunID{Pod: "web", RunNumber: 1}
	testutil.RequireNoError(t, f.RestoreRun(run, hostNetworkSpec(tcpPort(0, 8080)), false), f.RestoreRun(run, podNetworkSpec(), true))
	testutil.AssertEqual(t, "run has an address", f.Address(run).IsValid(), false)
}

func TestRecovery_UnwritableRunDir(t *testing.T) {
	outside := lan.New(t)
	before := snapshotHostState(t)
	f := newFixture(t, "0000000a")
	dir := f.opts.RunDir
	host.RunShell(t, "mount -t tmpfs -o size=64k run "+dir)
	t.Cleanup(func() {
		f.detachAll()
		host.RunShell(t, "umount --lazy "+dir)
	})
	spec := podNetworkSpec(tcpPort(8080, 80))
	f.startPod("web", spec)

	host.RunShell(t, "head -c 1M /dev/zero >"+dir+"/filler || true")
	f.launchRun("web", 2, spec)
	testutil.RequireNoError(t, f.Route("web", 2))
	f.restartManager() // The stored record has only run 1.
	testutil.RequireNoError(t, f.repairTable())
	assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.2")

	host.RunShell(t, "rm "+dir+"/filler; mount -o remount,ro "+dir)
	testutil.RequireNoError(t, f.Route("web", 1), f.Detach(pod.RunID{Pod: "web", RunNumber: 2}))
	assertResponse(t, outside, "tcp", lan.HostIP+":8080", "web.1")

	host.RunShell(t, "mount -o remount,rw "+dir)
	_, err := f.ListRuns() // Any call repeats the failed writes.
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "pending writes", len(f.allocations.failedWrites), 0)
	f.detachAll()
	assertHostState(t, before)
}
