//go:build linux

package fleet

import (
	"fmt"
	"testing"
	"time"

	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// These tests run real agents and real containers.

const fleetSize = 5

// manifestFiles has the paths of two manifests for one image: good keeps running, and bad exits immediately.
type manifestFiles struct{ good, bad string }

func newManifestFiles(t *testing.T, w *workstation) manifestFiles {
	images := registry.New(t)
	images.PushBusybox(t, "app:latest", registry.Busybox{})
	return manifestFiles{
		good: w.writeFile(newPodManifest(images.Ref("app:latest"), "trap exit TERM; sleep 9999 & wait")),
		bad:  w.writeFile(newPodManifest(images.Ref("app:latest"), "exit 3")),
	}
}

// requireProven returns each agent's status of the pod "web". It stops the test unless all have the same proven revision.
func requireProven(t *testing.T, agents []*vm.VM) []pod.Status {
	t.Helper()
	var statuses []pod.Status
	for i, agent := range agents {
		status, err := agent.GetStatus("web")
		testutil.RequireNoError(t, err)
		statuses = append(statuses, status)
		if status.Update != pod.UpdateCurrent || !status.Ready ||
			status.IntentHash != status.RevisionHash || status.RevisionHash != statuses[0].RevisionHash {
			t.Fatalf("%s: expected the common proven revision, got status %s", getNodeName(i), vm.ToJSON(status))
		}
	}
	return statuses
}

// assertLaunchCount stops the test unless each agent has the revision in before, and has launched it launches more times.
func assertLaunchCount(t *testing.T, agents []*vm.VM, before []pod.Status, launches int) {
	t.Helper()
	for i, status := range requireProven(t, agents) {
		if status.RevisionHash != before[i].RevisionHash || status.RunNumber != before[i].RunNumber+launches {
			t.Fatalf("expected %d launches after status %s, got status %s", launches, vm.ToJSON(before[i]), vm.ToJSON(status))
		}
	}
}

func TestCompute_InstanceGroup(t *testing.T) {
	vm.RunIsolated(t, func() {
		c, w := newCloud(t, fakecompute.Options{PageSize: 2, OperationDuration: 200 * time.Millisecond})
		c.AddGroup(fakecompute.Group{Name: "web", Location: zone, Template: map[string]string{"enable-guest-attributes": "TRUE"}})
		var agents []*vm.VM
		addInstance := func() *vm.VM {
			agent := vm.New(t)
			instance := fakecompute.Instance{Name: getNodeName(len(agents)), Zone: zone, Guest: agent.Metadata}
			testutil.RequireNoError(t, c.CreateGroupMember("web", instance))
			agent.StartAgent()
			agents = append(agents, agent)
			return agent
		}
		for range fleetSize {
			agent := addInstance()
			agent.WaitUntil(func() error {
				if _, ok := agent.Metadata.GetGuestAttribute(metadata.StatusAttribute); !ok {
					return fmt.Errorf("%s has not reported", getNodeName(len(agents)-1))
				}
				return nil
			})
		}
		files := newManifestFiles(t, w)
		group := []string{"--group", "web", "--zone", zone, "--max-unavailable", "4", "--timeout", "90s"}

		// Another client modifies the canary's metadata while the rollout's write is in flight.
		good := w.startBerth(append([]string{"rollout", files.good}, group...)...)
		agents[0].WaitUntil(func() error {
			if c.CallCounts()[fakecompute.CallsConflicted] == 0 && c.getManifest(0) == "" {
				testutil.RequireNoError(t, c.SetMetadataKey(zone, getNodeName(0), "other-tool", time.Now().String()))
				return fmt.Errorf("no fingerprint conflict in the calls %v", c.CallCounts())
			}
			return nil
		})
		good.waitForExit(0).assertOutput("5 done")
		before := requireProven(t, agents)
		if c.GetMetadata(zone, getNodeName(0))["other-tool"] == "" {
			t.Error("the other tool's key was lost")
		}

		w.runBerth(1, append([]string{"rollout", files.bad}, group...)...).
			assertOutput("1 failed, 4 not started", "node-0: pod web: RolledBack", "code 3")
		agents[0].WaitForReady("web", before[0].RevisionHash)
		assertLaunchCount(t, agents[1:], before[1:], 0)
		for i := 1; i < fleetSize; i++ {
			if pod.ComputeHash(c.getManifest(i)) != before[i].RevisionHash {
				t.Errorf("the failed manifest was written to %s", getNodeName(i))
			}
		}
		w.runBerth(1, "status", "web", "--wait", "--group", "web", "--zone", zone).assertOutput("RolledBack")
		addInstance().WaitForReady("web", before[0].RevisionHash)
	})
}

func TestCompute_SingleInstance(t *testing.T) {
	vm.RunIsolated(t, func() {
		c, w := newCloud(t, fakecompute.Options{})
		agent := vm.New(t)
		testutil.RequireNoError(t, c.AddInstance(fakecompute.Instance{
			Name:     "node-0",
			Zone:     zone,
			Metadata: map[string]string{"enable-guest-attributes": "TRUE"},
			Guest:    agent.Metadata,
		}))
		agent.StartAgent()
		w.runBerth(0, "apply", newManifestFiles(t, w).good, "--instance", "node-0", "--timeout", "90s")
		before := requireProven(t, []*vm.VM{agent})
		w.runBerth(0, "rollout", "--restart", "web", "--instance", "node-0", "--timeout", "90s").assertOutput("1 done")
		assertLaunchCount(t, []*vm.VM{agent}, before, 1)
		w.runBerth(0, "delete", "web", "--instance", "node-0", "--timeout", "90s").assertOutput("removed")
		agent.WaitForCleanup()
	})
}
