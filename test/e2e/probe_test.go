//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

func TestProbesAndHandlers_BehaveAsInKubernetes(t *testing.T) {
	vm.RunWithEachRuntime(t, func(v *vm.VM) {
		testutil.RunShell(v.T, "", `ip link add eth0 type veth peer name peer0; ip address add 10.9.0.2/24 dev eth0
			ip link set eth0 up; ip link set peer0 up; ip route add default via 10.9.0.1`)
		v.StartAgent()
		revisions := map[pod.Name]pod.Hash{}
		for name, spec := range map[pod.Name]string{
			"variable": `containers: [{name: app, image: IMAGE, command: [sleep, "600"], env: [{name: MODE, value: live}],
				readinessProbe: {exec: {command: [test, "$(MODE)", "=", live]}, timeoutSeconds: 30}}]`,
			// The probe and the handler reach the server only at the pod's address, and the handler gets status 404.
			"address": `initContainers: [{name: web, image: IMAGE, restartPolicy: Always, command: [httpd, -f, -p, "$(IP):8080", -h, /tmp],
				env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}], startupProbe: {tcpSocket: {port: 8080}, failureThreshold: 30}}],
				containers: [{name: app, image: IMAGE, command: [sleep, "600"], lifecycle: {postStart: {httpGet: {port: 8080, path: /missing}}}}]`,
			"leak": `containers: [{name: app, image: IMAGE, command: [sleep, "600"], readinessProbe: {timeoutSeconds: 2, periodSeconds: 1, exec: {
				command: [sh, -c, "test -e /pass && exit; setsid sleep 501 & (sleep 501 &); echo >>/count; sleep 501; true"]}}}]`,
			"grace": `terminationGracePeriodSeconds: 3600, restartPolicy: Never, containers: [{name: app, image: IMAGE, command: [sleep, "600"],
				livenessProbe: {exec: {command: ["false"]}, periodSeconds: 1, failureThreshold: 1, terminationGracePeriodSeconds: 1}}]`,
			"oom": `restartPolicy: Never, containers: [{name: app, image: IMAGE, resources: {limits: {memory: 16Mi}},
				command: [sh, -c, "(x=0123456789; while :; do x=$x$x; done); exit 143"]}]`,
		} {
			spec = strings.ReplaceAll(testutil.NormalizeSpace(spec), "IMAGE", vm.ToJSON(v.DefaultImage()))
			revisions[name] = v.SetManifest(name, fmt.Sprintf("{apiVersion: v1, kind: Pod, spec: {hostNetwork: true, %s}}", spec))
		}
		v.WaitForReady("variable", revisions["variable"])
		v.WaitForReady("address", revisions["address"])
		v.AssertNoEvents("address", pod.EventCrashed)
		for name, expectedReason := range map[pod.Name]string{"grace": "Unhealthy", "oom": "Error"} {
			status := v.WaitForStatus(name, func(status pod.Status) bool { return status.Phase == pod.PhaseFailed })
			testutil.AssertEqual(v.T, "exit reason of "+string(name), status.Containers[0].Reason, expectedReason)
		}

		v.WaitForCondition("a probe that will time out", func() bool {
			_, code := v.TryBerth("exec", "leak", "--", "mv", "/count", "/pass")
			return code == 0
		})
		v.WaitForReady("leak", revisions["leak"])
		v.WaitForProcesses("sleep 501", 0)
	})
}
