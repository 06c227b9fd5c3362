//go:build linux

package workloads

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

func TestPod_SharedResources(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.StartAgent()
		f.deployPod("shop", `
apiVersion: apps/v1
kind: Deployment
spec:
  replicas: 3
  template:
    metadata: {labels: {app: shop}}
    spec:
      hostname: checkout
      hostAliases: [{ip: 192.0.2.7, hostnames: [db.internal]}]
      dnsPolicy: None
      dnsConfig: {nameservers: [127.0.0.9], searches: [shop.internal]}
      initContainers:
      - name: seed
        image: REGISTRY/box:1
        command: [sh, -c, 'mkdir /work/shop; echo seeded >/work/shop/f']
        volumeMounts: [{name: work, mountPath: /work}]
      containers:
      - name: a
        image: REGISTRY/box:1
        workingDir: /srv
        command: [sh, -c, 'trap exit TERM; echo "$0" >/tmp/arg; nc -ll -p 80 -e echo from a & wait', '$(URL) $$(URL) $(NONE)']
        envFrom: [{prefix: S_, configMapRef: {name: settings}}]
        env:
        - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
        - {name: URL, value: '$(S_COLOR)://$(NAME)'}
        readinessProbe: {tcpSocket: {port: 80}}
        volumeMounts: [{name: work, mountPath: /work}, {name: small, mountPath: /small}]
      - name: b
        image: REGISTRY/box:1
        command: IDLE
        env: [{name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
        volumeMounts:
        - {name: work, mountPath: /part, subPathExpr: $(NAME)}
        - {name: settings, mountPath: /etc/shop}
        - {name: settings, mountPath: /etc/one.conf, subPath: app.conf}
        - {name: about, mountPath: /etc/shop/in/about}
        - {name: about, mountPath: /etc/shop/labels, subPath: labels}
      volumes:
      - {name: work, emptyDir: {}}
      - {name: small, emptyDir: {sizeLimit: 4Mi}}
      - {name: settings, configMap: {name: settings, defaultMode: 0440}}
      - {name: about, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {COLOR: red, app.conf: "a = 1\n"}
`)
		buildNamespaceScript := func(kinds string) string { return "for n in " + kinds + "; do readlink /proc/1/ns/$n; done" }
		f.assertInContainer("shop", "a", expectedOutputs{
			"cat /tmp/arg; readlink /proc/1/cwd; echo $APP":           "red://shop $(URL) $(NONE) /srv shop",
			"ip -o addr | grep -c \" $IP/\"; grep -c ^$IP /etc/hosts": "1 1",
			"hostname; grep db.internal /etc/hosts":                   "checkout 192.0.2.7 db.internal",
			"sort /etc/resolv.conf":                                   "nameserver 127.0.0.9 search shop.internal",
			"echo shared | tee /dev/shm/f >/work/shop/g":              "",
			"dd if=/dev/zero of=/small/f bs=1M count=5":               "~No space",
		})
		sharedNamespaces := testutil.NormalizeSpace(f.ExecShell("shop", buildNamespaceScript("ipc net")))
		f.assertInContainer("shop", "b", expectedOutputs{
			buildNamespaceScript("ipc net"):                                 sharedNamespaces,
			"cat /dev/shm/f /part/f /part/g":                                "shared seeded shared",
			"nc 127.0.0.1 80; pidof nc":                                     "from a",
			"cat /etc/shop/COLOR /etc/one.conf":                             "reda = 1",
			"stat -Lc %a /etc/shop/app.conf":                                "440",
			"touch /etc/shop/x":                                             "~Read-only",
			"cd /etc/shop; cat in/about/labels; cmp labels in/about/labels": `app="shop"`,
		})
	})
}

func TestPod_StartAndStopOrder(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		container := func(name, script, rest string) string {
			return fmt.Sprintf(`{name: %s, image: REGISTRY/box:1, volumeMounts: [{name: v, mountPath: /v}], command: [sh, -c, %q], %s}`,
				name, `record() { echo $1 >>/v/order; }; trap 'record `+name+`-stops; exit' TERM; `+script, rest)
		}
		buildHook := func(name, script string) string {
			return fmt.Sprintf("%s: {exec: {command: [sh, -c, %q]}}", name, script)
		}
		const startupProbe = "startupProbe: {exec: {command: [ls, /up]}, periodSeconds: 1, failureThreshold: 60, timeoutSeconds: 20}"
		postStart := buildHook("postStart", "until test -e /up; do sleep 0.1; done; echo second >>/v/order")
		preStop := buildHook("preStop", "sleep 0.2; echo pre-stop >>/v/order")
		initContainers := strings.Join([]string{
			container("init", "record init", ""),
			container("first", "sleep 0.3; record first; touch /up; sleep 600 & wait", "restartPolicy: Always, "+startupProbe),
			container("second", "touch /up; sleep 600 & wait", "restartPolicy: Always, lifecycle: {"+postStart+"}"),
			container("late", "record late", ""),
		}, ",")
		manifest := func(policy, script string) string {
			return fmt.Sprintf(`{kind: Pod, spec: {restartPolicy: %[1]s, volumes: [{name: v, hostPath: {path: DIR/%[1]s}}],
initContainers: [%[2]s], containers: [%[3]s]}}`,
				policy, initContainers, container("main", "record main; "+script, "lifecycle: {"+preStop+"}"))
		}
		f.StartAgent()
		f.declarePod("job", manifest("Never", "exit 3"))
		f.deployPod("service", manifest("Always", "echo up; sleep 600 & wait"))
		f.WaitForLog("up", "service", "-c", "main")
		f.RunBerth("stop", "service")
		output, _ := f.TryBerth("wait", "job")
		f.assertOutput("job's exit code", output, "3")
		f.assertOnHost(expectedOutputs{
			"cat Always/order": "init first second late main pre-stop main-stops second-stops first-stops",
			"cat Never/order":  "init first second late main second-stops first-stops",
		})
	})
}

func TestJob_ReportsFailureCause(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		f.StartAgent()
		job := func(spec, pod string) string {
			return "{apiVersion: batch/v1, kind: Job, spec: {" + spec + " template: {spec: {hostNetwork: true, " + pod + "}}}}"
		}
		const c = "containers: [{name: c, image: REGISTRY/box:1, "
		cases := map[pod.Name]struct{ manifest, expected string }{
			"deadline": {job("activeDeadlineSeconds: 1,", "restartPolicy: OnFailure, "+c+"command: IDLE}]"), "eadline"},
			"backoff":  {job("backoffLimit: 1,", "restartPolicy: OnFailure, "+c+"command: [sh, -c, 'exit 4']}]"), `"restarts":1`},
			"init": {job("", "restartPolicy: Never, initContainers: [{name: setup, image: REGISTRY/box:1, command: ['false']}], "+
				c+"command: IDLE}]"), "setup"},
			"hook": {job("", "restartPolicy: Never, terminationGracePeriodSeconds: 1, "+c+
				"command: IDLE, lifecycle: {postStart: {exec: {command: ['false']}}}}]"), "ostStart"},
		}
		for name, test := range cases {
			f.declarePod(name, test.manifest)
		}
		for name, test := range cases {
			status := f.WaitForStatus(name, func(s pod.Status) bool { return s.Phase == pod.PhaseFailed })
			f.assertOutput(string(name), status.Message+vm.ToJSON(status.Containers[0]), "~"+test.expected)
			if _, code := f.TryBerth("wait", string(name)); code == 0 {
				f.T.Errorf("berth wait %s reports success", name)
			}
		}
	})
}

func TestPod_ProjectNodeSelector(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		for name, selector := range map[string]string{
			"all":   "",
			"here":  "topology.kubernetes.io/zone: local-zone1-a, kubernetes.io/os: linux, kubernetes.io/arch: " + runtime.GOARCH,
			"there": "topology.kubernetes.io/zone: other-zone1-a", "windows": "kubernetes.io/os: windows", "web": "role: web",
		} {
			f.RequireNoError(f.Metadata.SetProjectAttribute(pod.KeyPodPrefix+name, f.expandManifest(`{apiVersion: apps/v1, kind: DaemonSet,
metadata: {annotations: {berth/deletion-grace: 0s}}, spec: {template: {spec: {
  hostNetwork: true, nodeSelector: {`+selector+`}, containers: [{name: c, image: REGISTRY/box:1, command: IDLE}]}}}}`)))
		}
		waitForPods := func(expected string) {
			f.T.Helper()
			f.WaitUntil(func() error {
				report, err := f.GetReport()
				var got strings.Builder
				for _, s := range report.Pods {
					fmt.Fprintf(&got, " %s:%v", s.Name, s.Ready)
				}
				if err == nil && testutil.NormalizeSpace(got.String()) != expected {
					err = fmt.Errorf("pods: got %q, expected %q", &got, expected)
				}
				return err
			})
		}
		f.StartAgent()
		waitForPods("all:true here:true")
		f.RequireNoError(f.Metadata.SetInstanceAttribute("role", "web"))
		waitForPods("all:true here:true web:true")
		f.RequireNoError(f.Metadata.SetInstanceAttribute("role", "db"))
		waitForPods("all:true here:true")
		f.RequireNoError(f.Metadata.SetInstanceAttribute("berth-block-project-pods", "TRUE"))
		waitForPods("")
		f.Metadata.DeleteInstanceAttribute("berth-block-project-pods")
		waitForPods("all:true here:true")
	})
}
