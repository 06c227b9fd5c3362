//go:build linux

package fleet

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/hashicorp/consul/api"

	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/consul"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// agentFleet is a fleet of real agents, and a workstation that selects all of them.
type agentFleet struct {
	*workstation
	agents                      []*vm.VM
	selector, firstNodeSelector []string
	image                       string
	// listKeys returns the names of the keys that Berth has written for the first node.
	listKeys func() []string
	// setManifest writes the key of the pod "web" for the node with that index.
	setManifest func(index int, manifest string)
}

const agentFleetSize = 2

func newComputeFleet(t *testing.T) *agentFleet {
	c, w := newCloud(t, fakecompute.Options{})
	f := &agentFleet{workstation: w, selector: []string{"--label", "role=web"}, firstNodeSelector: []string{"--instance", "node-0"}}
	for i := range agentFleetSize {
		agent := vm.New(t)
		testutil.RequireNoError(t, c.AddInstance(fakecompute.Instance{
			Name: getNodeName(i), Zone: zone, Labels: map[string]string{"role": "web"},
			Metadata: map[string]string{metadata.KeyGuestAttributes: "TRUE"}, Guest: agent.Metadata,
		}))
		agent.StartAgent()
		f.agents = append(f.agents, agent)
	}
	f.setManifest = func(index int, manifest string) {
		testutil.RequireNoError(t, c.SetMetadataKey(zone, getNodeName(index), webPodKey, manifest))
	}
	f.listKeys = func() (keys []string) {
		for key := range c.GetMetadata(zone, getNodeName(0)) {
			if strings.HasPrefix(key, "berth-") {
				keys = append(keys, key)
			}
		}
		return keys
	}
	return f
}

func newConsulFleet(t *testing.T) *agentFleet {
	server := consul.New(t)
	f := &agentFleet{workstation: newWorkstation(t, "CONSUL_HTTP_ADDR="+server.Address), firstNodeSelector: []string{"--node", "node-0"}}
	for i := range agentFleetSize {
		f.agents = append(f.agents, startConsulNode(t, server, i))
		f.selector = append(f.selector, "--node", getNodeName(i))
	}
	f.setManifest = func(index int, manifest string) {
		_, err := server.Client.KV().Put(&api.KVPair{Key: "intent/" + getNodeName(index) + "/web", Value: []byte(manifest)}, nil)
		testutil.RequireNoError(t, err)
	}
	f.listKeys = func() []string {
		keys, _, err := server.Client.KV().Keys("intent/"+getNodeName(0)+"/", "", nil)
		testutil.RequireNoError(t, err)
		return keys
	}
	return f
}

func (f *agentFleet) startCommand(args ...string) *command {
	f.t.Helper()
	return f.startBerth(slices.Concat(args, f.selector, []string{"--timeout", "3m"})...)
}

func (f *agentFleet) runCommand(code int, args ...string) *command {
	f.t.Helper()
	return f.startCommand(args...).waitForExit(code)
}

// writeManifest returns the path of a manifest whose container runs script and then sleeps.
func (f *agentFleet) writeManifest(script string) string {
	if f.image == "" {
		images := registry.New(f.t)
		images.PushBusybox(f.t, "app:latest", registry.Busybox{})
		f.image = images.Ref("app:latest")
	}
	manifest := newPodManifest(f.image, "trap exit TERM; "+script+"; sleep 9999 & wait")
	return f.writeFile(strings.Replace(manifest, "{name: web}", "{name: web, annotations: {berth/min-ready: 2s}}", 1))
}

// deployDirectly gives every agent the manifest at path without a rollout, and returns its hash when it is proven.
func (f *agentFleet) deployDirectly(path string) pod.Hash {
	manifest := string(testutil.MustGet(os.ReadFile(path)))
	revision := pod.ComputeHash(manifest)
	for i := range f.agents {
		f.setManifest(i, manifest)
	}
	for _, agent := range f.agents {
		agent.WaitForUpdate("web", revision, pod.UpdateCurrent)
	}
	return revision
}

// waitForReports waits until the store has each node's result, from which a command builds its plan.
func (f *agentFleet) waitForReports() { f.runCommand(0, "status", "web", "--wait") }

// startDependency returns a shell command that fails while isDown is set.
func startDependency(t *testing.T) (checkCommand string, isDown *atomic.Bool) {
	isDown = &atomic.Bool{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if isDown.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf("wget -q -O /dev/null http://127.0.0.1:%d/", server.Listener.Addr().(*net.TCPAddr).Port), isDown
}

func (f *agentFleet) testRepeatedRollout() {
	checkCommand, isDown := startDependency(f.t)
	f.deployDirectly(f.writeManifest("true"))
	f.waitForReports()
	second := f.writeManifest(checkCommand + " || exit 3")
	isDown.Store(true)
	f.runCommand(1, "rollout", second).assertOutput("node-0: pod web: RolledBack", "1 not started")
	isDown.Store(false)
	f.runCommand(0, "rollout", second, "--dry-run").assertOutput("node-0  canary")
	f.runCommand(0, "rollout", second).assertOutput("retry requested", "2 done", "Overlap:  no, because hostNetwork", "Rollback: yes")
	requireProven(f.t, f.agents)
	f.runCommand(0, "retry", "web").assertOutput("nothing to retry", "2 unchanged")
}

// deployTwoRevisions gives each node a history of two proven revisions.
func (f *agentFleet) deployTwoRevisions() (firstRevision, secondRevision pod.Hash) {
	firstRevision = f.deployDirectly(f.writeManifest("true"))
	secondRevision = f.deployDirectly(f.writeManifest(": second"))
	f.waitForReports()
	return firstRevision, secondRevision
}

func (f *agentFleet) testRejectedRollbackAndDelete() {
	f.deployTwoRevisions()
	f.runCommand(1, "rollback", "web", "--to", "9").assertOutput("revision 9 is not in the history", "1 not started")
	testutil.AssertDeepEqual(f.t, len(f.listKeys()), 2)
	f.runCommand(0, "delete", "web", "--max-unavailable", "2").assertOutput("2 done")
	testutil.AssertDeepEqual(f.t, len(f.listKeys()), 0)
}

func (f *agentFleet) testRollbackAndRetry() {
	firstRevision, secondRevision := f.deployTwoRevisions()
	f.runCommand(0, "rollback", "web").assertOutput("2 done", firstRevision.Short()+" (number 1 of its history)", "per node")
	for _, agent := range f.agents {
		status := agent.WaitForUpdate("web", secondRevision, pod.UpdateRolledBack)
		if status.RevisionHash != firstRevision || !status.Ready {
			f.t.Fatalf("expected the first revision to be ready, got status %s", vm.ToJSON(status))
		}
	}
	f.runCommand(0, "rollback", "web").assertOutput("already rolled back", "2 unchanged")
	f.runCommand(0, "retry", "web").assertOutput("2 done")
	testutil.AssertDeepEqual(f.t, requireProven(f.t, f.agents)[0].RevisionHash, secondRevision)

	testutil.AssertDeepEqual(f.t, len(f.listKeys()), 3)
	f.runBerth(0, slices.Concat([]string{"delete", "web"}, f.firstNodeSelector)...).assertOutput("1 done")
	testutil.AssertDeepEqual(f.t, len(f.listKeys()), 0)
}

// testLateRollback makes the canary crash repeatedly after it is done. The second node's agent is paused until the canary has
// published its rollback, so that the rollout is still in progress then.
func (f *agentFleet) testLateRollback() {
	f.deployDirectly(f.writeManifest("true"))
	f.waitForReports()
	checkCommand, isDown := startDependency(f.t)
	manifest := f.writeManifest("while " + checkCommand + "; do sleep 0.2; done; exit 3")
	testutil.RequireNoError(f.t, syscall.Kill(f.agents[1].AgentPID(), syscall.SIGSTOP))
	rollout := f.startCommand("rollout", manifest)
	waitForProgress := func(pattern string) {
		testutil.WaitUntil(f.t, 3*time.Minute, func() error {
			if !regexp.MustCompile(pattern).MatchString(rollout.stderrBuffer.String()) {
				return fmt.Errorf("no match of %q in the progress %q", pattern, rollout.stderrBuffer.String())
			}
			return nil
		})
	}
	waitForProgress(`node-0 +done`)
	isDown.Store(true)
	waitForProgress(`node-0 +failed`)
	isDown.Store(false)
	testutil.RequireNoError(f.t, syscall.Kill(f.agents[1].AgentPID(), syscall.SIGCONT))
	rollout.waitForExit(1).assertOutput("1 done, 1 failed", "node-0: pod web: was done, and is now", "code 3")
}

func TestCompute_RollbackAndRetry(t *testing.T) {
	vm.RunIsolated(t, func() { newComputeFleet(t).testRollbackAndRetry() })
}

func TestConsul_RollbackAndRetry(t *testing.T) {
	vm.RunIsolated(t, func() { newConsulFleet(t).testRollbackAndRetry() })
}

func TestCompute_RepeatedRollout(t *testing.T) {
	vm.RunIsolated(t, func() { newComputeFleet(t).testRepeatedRollout() })
}

func TestConsul_RepeatedRollout(t *testing.T) {
	vm.RunIsolated(t, func() { newConsulFleet(t).testRepeatedRollout() })
}

func TestCompute_RejectedRollbackAndDelete(t *testing.T) {
	vm.RunIsolated(t, func() { newComputeFleet(t).testRejectedRollbackAndDelete() })
}

func TestConsul_RejectedRollbackAndDelete(t *testing.T) {
	vm.RunIsolated(t, func() { newConsulFleet(t).testRejectedRollbackAndDelete() })
}

func TestCompute_LateRollback(t *testing.T) {
	vm.RunIsolated(t, func() { newComputeFleet(t).testLateRollback() })
}

func TestConsul_LateRollback(t *testing.T) {
	vm.RunIsolated(t, func() { newConsulFleet(t).testLateRollback() })
}

func TestApply_StatesStrategyAndEffect(t *testing.T) {
	runWithSimulatedVMs(t, 1, 0, func(c *cloud, w *workstation) {
		images := registry.New(t)
		images.PushBusybox(t, "app:latest", registry.Busybox{Config: v1.Config{Volumes: map[string]struct{}{"/data": {}}}})
		manifest := newPodManifest(images.Ref("app:latest"), "true")
		file := w.writeFile(manifest)
		w.runBerth(0, "apply", file, "--instance", "node-0").assertOutput("Rollback: no, because the image's VOLUME /data")
		w.runBerth(0, "apply", file, "--instance", "node-0").assertOutput("No node was changed")
		w.runBerth(0, "rollout", "--restart", "web", "--instance", "node-0").
			assertOutput("cannot change an image that is pinned", "berth apply FILE", "the images are unchanged")

		following := strings.Replace(manifest, "{name: web}", "{name: web, annotations: {berth/auto-update: 5m}}", 1)
		w.runBerth(0, "apply", w.writeFile(following), "--instance", "node-0").assertOutput("not pinning")
		testutil.AssertDeepEqual(t, c.getManifest(0), following)

		before := c.GetMetadata(zone, "node-0")
		w.runBerth(0, "rollback", "web", "--instance", "node-0", "--to", "1", "--dry-run").assertOutput("berth-rollback-web", "node-0  update")
		for _, subcommand := range []string{"retry", "rollback"} {
			w.runBerth(4, subcommand, "typo", "--instance", "node-0")
			w.runBerth(2, subcommand, "web", "--dry-run")
			w.runBerth(2, subcommand, "web", "--instance", "node-0", "--state-dir", t.TempDir())
		}
		testutil.AssertDeepEqual(t, c.GetMetadata(zone, "node-0"), before)
	})
}
