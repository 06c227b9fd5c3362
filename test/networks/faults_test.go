//go:build linux

package networks

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

func TestUpdate_KillsFailNoRequest(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		const kills = 12
		random := rand.New(rand.NewPCG(1, 0))
		f.Config = "[runtime]\npath = " + f.runOnHost("command -v runc")
		f.StartAgent()
		f.deployWebPod(webPod{body: "0"})
		traffic := f.startLoad("0")
		start := time.Now()
		f.deployWebPod(webPod{body: "timed"})
		updateDuration := time.Since(start)
		var revision pod.Hash
		for i := 1; i <= kills; i++ {
			spec, broken := webPod{body: fmt.Sprint(i)}, i%4 == 2 && i < kills
			if broken {
				spec = f.listFailingUpdates("broken " + spec.body)[0].webPod
			}
			revision = f.SetManifest("web", f.buildManifest(spec))
			time.Sleep(time.Duration(random.Int64N(int64(updateDuration * 3 / 2))))
			killTarget := random.IntN(4)
			if killTarget <= 1 {
				f.KillSupervisor()
			}
			if killTarget >= 1 {
				f.KillAgent()
				f.StartAgent()
			}
			if broken {
				f.WaitForUpdate("web", revision, pod.UpdateRolledBack)
			} else {
				f.WaitForReady("web", revision)
				f.WaitForResponse(":80/", spec.body)
			}
		}
		f.WaitForUpdate("web", revision, pod.UpdateCurrent)
		f.waitForSingleRun("/app -body")
		f.assertNoFailedRequests(traffic)
		f.removeWebPod()
	})
}

func TestUpdate_DockerStartsLater(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		f.StartAgent()
		f.deployWebPod(webPod{body: "one"})
		container := lan.StartDockerContainer(t)
		f.RequireNoError(os.WriteFile(filepath.Join(f.Dir, "index.html"), []byte("docker"), 0o644))
		container.RunShell(t, "busybox httpd -h "+f.Dir+" >/dev/null 2>&1")
		testutil.AssertContains(f.T, f.runOnHost("iptables -S FORWARD"), "-P FORWARD DROP")
		f.waitForPeerResponse(lan.HostIP+":8090", "docker")
		f.waitForPeerResponse(lan.HostIP, "one")

		traffic := f.startLoad("one")
		conflicting := f.SetManifest("web", f.buildManifest(webPod{body: "broken", port: 8090}))
		f.AssertReason(f.WaitForUpdate("web", conflicting, pod.UpdateRetrying),
			pod.ReasonNetworkFailed, "port 8090/tcp is taken", "docker")
		f.deployWebPod(webPod{body: "two"})
		f.waitForPeerResponse(lan.HostIP, "two")
		f.assertNoFailedRequests(traffic)
		f.removeWebPod()
		f.waitForPeerResponse(lan.HostIP+":8090", "docker")
	})
}

func TestFirewall_RestoresFlushedRules(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		lan.InstallDefaultDropFirewall(t, "nft")
		f.StartAgent()
		f.deployWebPod(webPod{body: "one"})
		f.waitForPeerResponse(lan.HostIP, "one")
		testutil.AssertContains(f.T, strings.Join(f.ListLeakedResources(), "\n"),
			"ip -brief link: bt", "ip route: ", "ip rule: ", "nft list tables: ", "iptables-nft-save: -A FORWARD")
		for _, flush := range []string{"iptables-nft -F FORWARD", "nft flush table ip berth-" + f.Layout().ID, "nft flush ruleset"} {
			f.runOnHost(flush)
			f.waitForPeerResponse(lan.HostIP, "one")
		}

		// While the rules are missing, the VM must not forward the peer's packets to the pod.
		address := f.ExecShell("web", "hostname -i")
		f.peer.RunShell(t, "ip route add "+address+" via "+lan.HostIP)
		f.KillAgent()
		f.runOnHost("nft flush ruleset")
		testutil.AssertEqual(f.T, "pod IP", f.fetchFromPeer(address+":8080"), "unreachable")
		f.StartAgent()
		f.waitForPeerResponse(lan.HostIP, "one")
		testutil.AssertEqual(f.T, "pod IP", f.fetchFromPeer(address+":8080"), "unreachable")
		f.removeWebPod()
	})
}
