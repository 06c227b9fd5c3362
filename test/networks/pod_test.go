//go:build linux

package networks

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
	"berth/test/testutil/vm"
)

func TestPodNetwork_Reachability(t *testing.T) {
	for runtime, firewall := range map[string]string{"crun": "nft", "runc": "legacy"} {
		t.Run(runtime, func(t *testing.T) {
			runWithFixture(t, func(f fixture) {
				lan.InstallDefaultDropFirewall(t, firewall)
				f.Config = "[runtime]\npath = " + f.runOnHost("command -v "+runtime)
				f.startLoopbackResolver("db.example", lan.RemoteIP)
				f.RequireNoError(os.WriteFile(filepath.Join(f.Dir, "index.html"), []byte("remote"), 0o644))
				f.peer.RunShell(t, "busybox httpd -p "+lan.RemoteIP+":80 -h "+f.Dir+" >/dev/null 2>&1")
				f.StartAgent()
				f.deployWebPod(webPod{
					body: "main",
					container: `livenessProbe: {tcpSocket: {port: 8080}, timeoutSeconds: 10},
						env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}],
						lifecycle: {preStop: {httpGet: {path: /exit/7, port: 9090}}}`,
					containers: fmt.Sprintf(`{name: side, image: %q, command: [/app, -body=side, "-listen=:9090", -ignore-term],
						startupProbe: {httpGet: {path: /healthz, port: 9090}, timeoutSeconds: 10, failureThreshold: 10}}`, f.DefaultImage()),
					spec: "terminationGracePeriodSeconds: 600",
				})
				fetchFromPod := func(url string) string {
					return f.ExecShell("web", "timeout 30 wget -qO- "+url+" 2>/dev/null || echo unreachable")
				}
				address := f.ExecShell("web", "echo $IP")

				f.waitForPeerResponse(lan.HostIP+"/peer", lan.PeerIP+":")
				f.waitForPeerResponse(lan.LoadBalancerIP, "main")
				f.WaitForResponse(":80/", "main")
				f.WaitForResponse("http://"+address+":9090/", "side")
				testutil.AssertEqual(f.T, "an unpublished port", f.fetchFromPeer(lan.HostIP+":9090"), "unreachable")
				testutil.AssertEqual(f.T, "other container", fetchFromPod("127.0.0.1:9090"), "side")
				testutil.AssertEqual(f.T, "pod host name", fetchFromPod("web:8080"), "main")
				testutil.AssertEqual(f.T, "published port", fetchFromPod(lan.HostIP), "main")
				testutil.AssertEqual(f.T, "external host name", fetchFromPod("db.example"), "remote")
				testutil.AssertEqual(f.T, "host's loopback", fetchFromPod(f.Registry().Host+"/v2/"), "unreachable")
				testutil.AssertEqual(f.T, "MTU", f.ExecShell("web", "cat /sys/class/net/eth0/mtu"), fmt.Sprint(lan.MTU))

				f.removeWebPod() // completes before the timeout only if the preStop request reaches the second container
				testutil.AssertContains(f.T, f.RunBerth("events", "web"), "exit code 7")
			})
		})
	}
}

// startLoopbackResolver serves DNS on 127.0.0.53 with one A record, and makes it the host's only resolver.
func (f fixture) startLoopbackResolver(name, address string) {
	f.runOnHost("cd " + f.Dir + "; echo nameserver 127.0.0.53 >resolv.conf; mount --bind resolv.conf /etc/resolv.conf")
	conn, err := net.ListenPacket("udp", "127.0.0.53:53")
	f.RequireNoError(err)
	f.T.Cleanup(func() { conn.Close() })
	go func() {
		for buffer := make([]byte, 512); ; {
			n, client, err := conn.ReadFrom(buffer)
			var message dnsmessage.Message
			if err != nil || message.Unpack(buffer[:n]) != nil {
				return
			}
			message.Response = true
			message.RecursionAvailable = true
			if question := message.Questions[0]; question.Type == dnsmessage.TypeA && question.Name.String() == name+"." {
				message.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
					Body:   &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
				}}
			}
			response, _ := message.Pack() // on error the pod's lookup fails
			_, _ = conn.WriteTo(response, client)
		}
	}()
}

func TestPodNetwork_SwitchModeAndReboot(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		lan.InstallDefaultDropFirewall(t, "nft")
		f.StartAgent()
		f.deployWebPod(webPod{body: "own", port: 8080})
		f.waitForPeerResponse(lan.HostIP+":8080", "own")
		f.deployWebPod(webPod{body: "shared", port: 8080, spec: "hostNetwork: true"})
		f.waitForPeerResponse(lan.HostIP+":8080", "shared")
		f.deployWebPod(webPod{body: "own again", port: 8080})
		f.waitForPeerResponse(lan.HostIP+":8080", "own again")

		f.Reboot()
		f.StartAgent()
		f.waitForPeerResponse(lan.HostIP+":8080", "own again")
		f.waitForSingleRun("/app -body")
		f.removeWebPod()
	})
}

func TestPodNetwork_PortConflict(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		f.StartAgent()
		f.deployWebPod(webPod{body: "one"})
		traffic := f.startLoad("one")
		conflicting := f.SetManifest("conflict", f.buildManifest(webPod{body: "broken"}))
		f.AssertReason(f.WaitForUpdate("conflict", conflicting, pod.UpdateRetrying),
			pod.ReasonNetworkFailed, "port 80/tcp is taken by pod web")
		listener, err := net.Listen("tcp", ":81")
		f.RequireNoError(err)
		defer listener.Close()
		moved := f.SetManifest("web", f.buildManifest(webPod{body: "two", port: 81, annotations: "berth/update: recreate"}))
		f.AssertReason(f.WaitForUpdate("web", moved, pod.UpdateRetrying),
			pod.ReasonNetworkFailed, "port 81/tcp is taken by process")
		f.WaitForStatus("conflict", func(status pod.Status) bool { return status.Reason == pod.ReasonWaitingForPod })
		f.DeleteManifest("conflict")
		f.WaitForRemoval("conflict")
		f.assertNoFailedRequests(traffic)

		f.RequireNoError(listener.Close())
		f.waitForPeerResponse(lan.HostIP+":81", "two")
		testutil.AssertEqual(f.T, "old port", f.fetchFromPeer(lan.HostIP), "unreachable")
		f.removeWebPod()
	})
}

func TestRecreate_DrainsBeforeStopping(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		const drainTime = 10 * time.Second
		lan.InstallDefaultDropFirewall(t, "nft")
		f.Config = fmt.Sprintf("[network]\nhealth_address = :8099\ndrain_time = %v\n", drainTime)
		f.StartAgent()
		spec := webPod{
			body: "one", container: "volumeMounts: [{name: data, mountPath: /data}]",
			spec: fmt.Sprintf("volumes: [{name: data, hostPath: {path: %q}}]", t.TempDir()),
		}
		f.deployWebPod(spec)
		f.waitForPeerResponse(lan.HostIP+":8099/healthz/web", "OK")

		spec.body = "two"
		start := time.Now()
		secondRevision := f.SetManifest("web", f.buildManifest(spec))
		f.WaitUntil(func() error {
			if _, err := vm.HTTPGet(":8099/healthz"); err == nil || !strings.Contains(err.Error(), "503") {
				return fmt.Errorf("expected status 503 from the health endpoint, got error %w", err)
			}
			return nil
		})
		f.KillAgent() // the drain must survive an agent restart
		f.StartAgent()
		created, err := filepath.Glob(filepath.Join(f.Layout().RuntimeDir(), "*web*"))
		f.RequireNoError(err)
		if response, _ := vm.HTTPGet(":80/"); time.Since(start) < drainTime && (response != "one" || len(created) != 2) {
			t.Errorf("during the drain: got response %q and containers %q, expected the old response and 2 containers", response, created)
		}
		f.WaitUntil(func() error {
			_, unhealthy := vm.HTTPGet(":8099/healthz")
			response, _ := vm.HTTPGet(":80/")
			if response == "one" && unhealthy == nil || response != "one" && time.Since(start) < drainTime {
				t.Fatalf("after %v: unexpected response %q with health endpoint error %v", time.Since(start), response, unhealthy)
			}
			if response != "two" {
				return fmt.Errorf("got response %q, expected the new revision's", response)
			}
			return nil
		})
		testutil.AssertEqual(f.T, "concurrent revisions", fmt.Sprint(len(vm.FindProcesses("/app -body"))), "1")
		f.WaitForReady("web", secondRevision)
		f.waitForPeerResponse(lan.HostIP+":8099/healthz", "OK")
	})
}
