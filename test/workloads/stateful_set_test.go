//go:build linux

package workloads

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
)

func TestStatefulSet_KeepsIdentityAndClaim(t *testing.T) {
	const manifest = `kind: StatefulSet
metadata: {name: db}
spec:
  minReadySeconds: 0
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  template:
    spec:
      securityContext: {runAsUser: 1000}
      containers:
      - name: db
        image: REGISTRY/box:1
        command: IDLE
        env:
        - {name: RELEASE, value: first}
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: MILLICORES, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}
        volumeMounts: [{name: data, mountPath: /data}, {name: info, mountPath: /info}]
      volumes:
      - name: info
        downwardAPI: {items: [{path: cpu, resourceFieldRef: {containerName: db, resource: limits.cpu, divisor: 1m}}]}
`
	runWithFixture(t, func(f fixture) {
		f.StartAgent()
		millicores := strconv.Itoa(runtime.NumCPU() * 1000)
		f.deployPod("db", manifest)
		f.assertInContainer("db", "db", expectedOutputs{
			"hostname": "db-0", "echo $POD": "db-0", "echo $MILLICORES": millicores, "cat /info/cpu": millicores, "echo rows >/data/table": "",
		})
		f.deployPod("db", strings.Replace(manifest, "first", "second", 1))
		f.assertInContainer("db", "db", expectedOutputs{"echo $RELEASE": "second", "cat /data/table": "rows"})
	})
}
