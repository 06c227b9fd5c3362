//go:build linux

package networks

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

// TestPodNetwork_DualStackAndLostRecords never dials the metadata server's real address. It inspects the blocked set instead.
func TestPodNetwork_DualStackAndLostRecords(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		lan.InstallDefaultDropFirewall(t, "nft")
		second := fixture{f.VM, lan.AddSecondInterface(t)}
		f.runOnHost("echo 300 >/proc/sys/net/ipv4/tcp_keepalive_time; echo 60 >/proc/sys/net/ipv4/tcp_keepalive_intvl")
		f.StartAgent()
		revisions := map[pod.Name]pod.Hash{}
		for name, fields := range map[pod.Name]struct{ port, spec string }{
			"dual": {`hostPort: 80, hostIP: "::"`, `automountServiceAccountToken: false,
				securityContext: {sysctls: [{name: net.ipv4.tcp_keepalive_intvl, value: "7"}]}`},
			"ipv4": {"hostPort: 81", ""},
			"host": {"", "hostNetwork: true"},
		} {
			revisions[name] = f.SetManifest(name, fmt.Sprintf(`{kind: Pod, spec: {containers: [{
				name: app, image: %q, command: [/app, -body=%s], ports: [{containerPort: 8080, %s}]}], %s}}`,
				f.DefaultImage(), name, fields.port, fields.spec))
		}
		runNumbers := map[pod.Name]int{}
		for name, revision := range revisions {
			runNumbers[name] = f.WaitForReady(name, revision).RunNumber
		}
		assertNetwork := func() {
			f.waitForPeerResponse(lan.HostIP, "dual")
			f.waitForPeerResponse("["+lan.HostIPv6+"]", "dual")
			second.waitForPeerResponse(lan.SecondHostIP, "dual")
			second.waitForPeerResponse("["+lan.SecondHostIPv6+"]", "dual")
			f.waitForPeerResponse(lan.HostIP+":81", "ipv4")
			f.waitForPeerResponse(lan.HostIP+":8080", "host")
			testutil.AssertEqual(t, "IPv6 without hostIP", f.fetchFromPeer("["+lan.HostIPv6+"]:81"), "unreachable")
			address, _, _ := strings.Cut(f.ExecShell("dual", "grep -w dual /etc/hosts"), "\t")
			testutil.AssertContains(t, f.runOnHost("nft list set ip berth-"+f.Layout().ID+" no-metadata"), "{ "+address+" }")
		}
		assertNetwork()
		keepalive := f.ExecShell("dual", "cd /proc/sys/net/ipv4; echo $(cat tcp_keepalive_time tcp_keepalive_intvl)")
		testutil.AssertEqual(t, "keepalive time from the VM, and interval from the manifest", keepalive, "300 7")

		f.KillAgent()
		f.runOnHost("cd " + filepath.Join(f.Layout().RunDir, "network") + "; rm -r pods firewall; truncate -s 5 shared.json; nft flush ruleset")
		lan.InstallDefaultDropFirewall(t, "nft")
		f.StartAgent()
		for name, revision := range revisions {
			testutil.AssertEqual(t, "run number of "+string(name), f.WaitForReady(name, revision).RunNumber, runNumbers[name])
		}
		assertNetwork()
	})
}
