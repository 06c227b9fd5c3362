//go:build linux

package fleet

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/consul"
	"berth/test/testutil/vm"
)

func startConsulNode(t *testing.T, server *consul.Agent, i int) *vm.VM {
	agent := vm.New(t)
	agent.Config = fmt.Sprintf("[consul]\naddress = %s\nnode = %s\n", server.Address, getNodeName(i))
	agent.StartAgent()
	return agent
}

func getConsulValue(t *testing.T, server *consul.Agent, key string) string {
	pair, _, err := server.Client.KV().Get(key, nil)
	testutil.RequireNoError(t, err)
	if pair == nil {
		return ""
	}
	return string(pair.Value)
}

func TestConsul_UnreachableNode(t *testing.T) {
	vm.RunIsolated(t, func() {
		server := consul.New(t)
		w := newWorkstation(t, "CONSUL_HTTP_ADDR="+server.Address)
		agent := startConsulNode(t, server, 0)
		w.runBerth(0, "apply", newManifestFiles(t, w).good, "--node", "node-0", "--timeout", "90s")
		w.runBerth(0, "status", "--consul").assertOutput("node-0  web  Running  yes    Current")
		agent.KillAgent()
		agent.WaitUntil(func() error {
			if health := getConsulValue(t, server, "health/web/node-0"); health != "" {
				return fmt.Errorf("health key of the stopped node still exists: %s", health)
			}
			return nil
		})
		w.runBerth(124, "status", "--consul", "--wait", "--timeout", "1s").assertOutput("the node or its agent is down")

		// A deletion made while the agent is down is applied when it restarts.
		w.runBerth(124, "delete", "web", "--consul", "--timeout", "1s")
		agent.StartAgent()
		agent.WaitForRemoval("web")
	})
}

func TestConsul_LeaderFailover(t *testing.T) {
	vm.RunIsolated(t, func() {
		cluster := consul.NewCluster(t)
		w := newWorkstation(t, "CONSUL_HTTP_ADDR="+cluster.Address)
		files := newManifestFiles(t, w)
		args := []string{"rollout", files.good, "--max-unavailable", "4", "--timeout", "90s"}
		var agents []*vm.VM
		for i := range fleetSize {
			agents = append(agents, startConsulNode(t, cluster.Agent, i))
			args = append(args, "--node", getNodeName(i))
		}
		getValue := func(key string) string { return getConsulValue(t, cluster.Agent, key) }

		// The leader is killed just before the canary is proven and the other nodes' keys are written.
		good := w.startBerth(args...)
		agents[0].WaitForStatus("web", func(status pod.Status) bool {
			return status.Ready && len(status.Containers) > 0 && status.Containers[0].StartedAt != nil &&
				time.Since(*status.Containers[0].StartedAt) > 9*time.Second
		})
		cluster.KillLeader(t)
		good.waitForExit(0).assertOutput("5 done")
		before := requireProven(t, agents)

		w.runBerth(1, "rollout", files.bad, "--consul", "--max-unavailable", "4", "--undo").
			assertOutput("1 failed, 4 not started; then 1 undone", "node-0: pod web: RolledBack", "code 3")
		assertLaunchCount(t, agents[1:], before[1:], 0)
		for i := range agents {
			for _, tree := range []string{"intent/", "reality/"} {
				agents[i].WaitUntil(func() error {
					if key := tree + getNodeName(i) + "/web"; pod.ComputeHash(getValue(key)) != before[i].RevisionHash {
						return fmt.Errorf("key %s has the unexpected value %q", key, getValue(key))
					}
					return nil
				})
			}
		}

		before = requireProven(t, agents)
		w.runBerth(0, "rollout", "--restart", "web", "--node", "node-3").assertOutput("1 done")
		assertLaunchCount(t, agents[3:4], before[3:4], 1)
		w.runBerth(0, "delete", "web", "--node", "node-4").assertOutput("removed")
		agents[4].WaitForCleanup()
		agents = agents[:4]

		// All keys are deleted while one agent is down.
		before = requireProven(t, agents)
		agents[1].KillAgent()
		_, err := cluster.Client.KV().DeleteTree("", nil)
		testutil.RequireNoError(t, err)
		agents[1].StartAgent()
		for i, agent := range agents {
			agent.WaitUntil(func() error {
				if getValue("health/web/"+getNodeName(i)) == "" {
					return fmt.Errorf("%s has not written its health again", getNodeName(i))
				}
				return nil
			})
		}
		// An agent that has rejected the marker key has also read a snapshot that lacks the key of "web".
		for i, agent := range agents {
			const marker = "kind: ["
			_, err := cluster.Client.KV().Put(&api.KVPair{Key: "intent/" + getNodeName(i) + "/marker", Value: []byte(marker)}, nil)
			testutil.RequireNoError(t, err)
			agent.WaitForUpdate("marker", pod.ComputeHash(marker), pod.UpdateRejected)
			agent.RunBerth("start", "web") // returns after the pod's next reconcile
		}
		for i, status := range requireProven(t, agents) {
			if status.Reason == pod.ReasonDeletionPending {
				t.Errorf("%s is about to remove its pod: %s", getNodeName(i), status.Message)
			}
		}
		assertLaunchCount(t, agents, before, 0)
	})
}
