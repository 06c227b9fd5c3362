//go:build linux

package fleet

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/consul"
	"berth/test/testutil/vm"
)

// The workloads are suspended CronJobs, so the test starts no container.
const consulWorkload = `---
kind: CronJob
metadata: {name: %s, annotations: {berth/deletion-grace: 0s}}
spec:
  schedule: "@daily"
  suspend: true
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: %q}]}}}}
`

func TestConsul_KeysOfAnApplication(t *testing.T) {
	vm.RunIsolated(t, func() {
		const intentKey, realityKey = "intent/node-0/berth-app-shop", "reality/node-0/berth-app-shop"
		server := consul.New(t)
		agent := startConsulNode(t, server, 0)
		putValue := func(key, value string) {
			_, err := server.Client.KV().Put(&api.KVPair{Key: key, Value: []byte(value)}, nil)
			testutil.RequireNoError(t, err)
		}
		value := fmt.Sprintf(consulWorkload, "a", agent.DefaultImage()) + fmt.Sprintf(consulWorkload, "b", agent.DefaultImage())
		waitForReality := func(expected string) {
			agent.WaitForCondition("the reality key", func() bool { return getConsulValue(t, server, realityKey) == expected })
		}
		putValue(intentKey, value)
		for _, name := range []pod.Name{"shop-a", "shop-b"} {
			testutil.AssertEqual(t, "source", agent.WaitForUpdate(name, pod.ComputeHash(value), pod.UpdateCurrent).Source, pod.SourceConsul)
		}
		waitForReality(value)

		putValue(intentKey+"/retry", "all")
		agent.WaitForStatus("shop-a", func(status pod.Status) bool { return status.RetryToken == "all" })
		putValue("intent/node-0/shop-b/retry", "one")
		agent.WaitForStatus("shop-b", func(status pod.Status) bool { return status.RetryToken == "one" })

		putValue(intentKey, "[")
		agent.WaitForUpdate("shop-b", pod.ComputeHash("["), pod.UpdateRejected)
		testutil.AssertEqual(t, "reality", getConsulValue(t, server, realityKey), value)

		_, err := server.Client.KV().Delete(intentKey, nil)
		testutil.RequireNoError(t, err)
		agent.WaitForRemoval("shop-a")
		agent.WaitForRemoval("shop-b")
		waitForReality("")
	})
}
