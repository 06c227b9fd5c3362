//go:build linux

// Package networks tests pods that have their own network namespace through the built binaries, with clients on the host
// and on a peer.
package networks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"berth/test/testutil"
	"berth/test/testutil/lan"
	"berth/test/testutil/load"
	"berth/test/testutil/vm"
)

func TestMain(message *testing.M) { vm.Main(message) }

// fixture is a VM on a network with one peer.
type fixture struct {
	*vm.VM
	peer lan.Namespace
}

func runWithFixture(t *testing.T, body func(fixture)) {
	t.Helper()
	vm.RunIsolated(t, func() {
		peer := lan.New(t)
		body(fixture{vm.New(t), peer})
	})
}

// webPod describes a Pod that publishes its port 8080 and has a readiness probe.
type webPod struct {
	// image defaults to the app image, command to the app with body and flags, and port (the host port) to 80.
	image   string
	command []string
	body    string
	flags   []string
	port    int
	// Additional entries for these mappings and for the container list, in YAML flow style.
	annotations, container, containers, spec string
}

func (f fixture) buildManifest(spec webPod) string {
	if spec.image == "" {
		spec.image = f.DefaultImage()
	}
	if spec.command == nil {
		spec.command = append([]string{"/app", "-body=" + spec.body}, spec.flags...)
	}
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: web, annotations: {berth/deletion-grace: 0s, %s}}
spec: {
  containers: [{
    name: app, image: %q, command: %s, ports: [{containerPort: 8080, hostPort: %d}],
    readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, timeoutSeconds: 10},
    %s
  }, %s],
  %s
}
`, spec.annotations, spec.image, vm.ToJSON(spec.command), cmp.Or(spec.port, 80), spec.container, spec.containers, spec.spec)
}

// deployWebPod sets the manifest of the pod "web", and waits until that revision is ready.
func (f fixture) deployWebPod(spec webPod) {
	f.T.Helper()
	f.WaitForReady("web", f.SetManifest("web", f.buildManifest(spec)))
}

// startLoad starts clients on the host and the peer, and waits until each has received response.
func (f fixture) startLoad(response string) *load.Generator {
	f.T.Helper()
	traffic := load.Start(load.NewAllClients(f.peer, 80)...)
	f.T.Cleanup(func() { traffic.Stop() })
	f.waitForAllClients(traffic, response)
	return traffic
}

func (f fixture) waitForAllClients(traffic *load.Generator, response string) {
	f.T.Helper()
	f.WaitUntil(func() error { return traffic.CheckAllReceived(response) })
}

// assertNoFailedRequests stops traffic, and asserts that no request failed or was served by a broken revision.
func (f fixture) assertNoFailedRequests(traffic *load.Generator) {
	f.T.Helper()
	total := traffic.Stop()
	f.T.Logf("%d requests, %d failed, %d retried by the client, %d revisions responded, max latency %v",
		total.Requests, len(total.Failures), total.Retries, len(total.Responses), total.MaxLatency)
	if err := total.Err(); err != nil {
		f.T.Error(err)
	}
	if slices.ContainsFunc(total.Bodies(), func(body string) bool { return strings.Contains(body, "broken") }) {
		f.T.Errorf("a broken revision served requests: %q", total.Bodies())
	}
}

// waitForSingleRun waits until there is exactly one pod interface and one process whose command line contains process.
func (f fixture) waitForSingleRun(process string) {
	f.T.Helper()
	f.WaitUntil(func() error {
		links := strings.Count(f.runOnHost("ip -brief link"), f.Layout().ID)
		if pids := vm.FindProcesses(process); links != 1 || len(pids) != 1 {
			return fmt.Errorf("got %d pod interfaces and PIDs %v, expected one of each", links, pids)
		}
		return nil
	})
}

// removeWebPod deletes the pod "web", which must be the only pod, and waits until all its resources are released.
func (f fixture) removeWebPod() {
	f.T.Helper()
	f.DeleteManifest("web")
	f.WaitForRemoval("web")
	f.WaitForCleanup()
	linkForwarding := f.runOnHost("cat /proc/sys/net/ipv4/conf/" + lan.LinkName + "/forwarding")
	testutil.AssertEqual(f.T, "forwarding on "+lan.LinkName, linkForwarding, f.runOnHost("cat /proc/sys/net/ipv4/ip_forward"))
}

func (f fixture) runOnHost(script string) string {
	f.T.Helper()
	return strings.TrimSpace(lan.Namespace("").RunShell(f.T, script))
}

// fetchFromPeer requests url (without a scheme) from the peer. It returns the body, or "unreachable" on an error or after
// one second.
func (f fixture) fetchFromPeer(url string) string {
	f.T.Helper()
	return strings.TrimSpace(f.peer.RunShell(f.T, "timeout 1 busybox wget -qO- http://"+url+" || echo unreachable"))
}

func (f fixture) waitForPeerResponse(url, expected string) {
	f.T.Helper()
	f.WaitUntil(func() error {
		if got := f.fetchFromPeer(url); !strings.HasPrefix(got, expected) {
			return fmt.Errorf("GET %s: got %q, expected prefix %q", url, got, expected)
		}
		return nil
	})
}
