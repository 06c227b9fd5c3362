//go:build linux

package workloads

import (
	"strings"

	"berth/internal/pod"
)

const (
	configMapDocument = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {a: one, b: two}, binaryData: {bin: AP8=}}"
	fallbackToLogs    = "terminationMessagePolicy: FallbackToLogsOnError"
	// failOnce ends the first attempt. The volume v must be writable.
	failOnce = "test -e /v/seen || { touch /v/seen; exit 1; }; "
	// readMemoryLimit and readCPULimit print a limit of the container's cgroup, on cgroup v1 and v2.
	readMemoryLimit = "cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes; "
	readCPULimit    = "cd /sys/fs/cgroup; cat cpu.max 2>/dev/null || cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us; "
)

var processCases = map[pod.Name]conformanceCase{
	"image-defaults":   {image: "echo:1", output: "entrypoint cmd"},
	"args-replace-cmd": {image: "echo:1", container: "args: [args]", output: "entrypoint args"},
	"command-only":     {image: "echo:1", container: "command: [echo, command]", output: "command"},
	"expansion": {
		container: `command: [echo, "$(B)"], args: ["$(A)", "$$(A)", "$(MISSING)"],
			env: [{name: A, value: a}, {name: B, value: "$(A)+$(C)"}, {name: C, value: c}]`,
		output: "a+$(C) a $(A) $(MISSING)",
	},
	"env-names": {container: `command: [env], env: [{name: "1 odd-name.x", value: ok}]`, output: "~1 odd-name.x=ok"},
	"env-config-map": {
		script: "echo $a $p_b $KEY ${OPTIONAL-unset}", documents: configMapDocument, output: "one two two unset",
		container: `envFrom: [{configMapRef: {name: m}}, {prefix: p_, configMapRef: {name: m}}], env: [
			{name: KEY, valueFrom: {configMapKeyRef: {name: m, key: b}}},
			{name: OPTIONAL, valueFrom: {configMapKeyRef: {name: m, key: none, optional: true}}}]`,
	},
	"env-downward": {
		script: "echo $NAME $NAMESPACE ${#ID}; test $POD_IP = $HOST_IP", output: "env-downward default 36",
		container: `env: [{name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}},
			{name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}, {name: ID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}},
			{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}, {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]`,
	},
	"never-restarts": {script: "exit 7", status: []string{`"restarts":0,`, `"exitCode":7,"reason":"Error"`}},
	"restart-resets-layer": {
		restartPolicy: "OnFailure", volume: "emptyDir: {}", script: "ls /layer 2>/dev/null; touch /layer; " + failOnce + "echo second",
		output: "second", status: []string{`"restarts":1,`, `"exitCode":0,"reason":"Completed"`},
	},
	"missing-command": {container: "command: [/missing]", status: []string{`"exitCode":128,"reason":"StartError"`}},
	"init-order": {
		volume: "emptyDir: {}", script: "cat /v/order", restartPolicy: "OnFailure", output: "first second second",
		spec: `initContainers: [
			{name: a, image: REGISTRY/box:1, command: [sh, -c, 'echo first >>/v/order'], volumeMounts: [{name: v, mountPath: /v}]},
			{name: b, image: REGISTRY/box:1, command: [sh, -c, 'echo second >>/v/order; ` + failOnce + `'],
			 volumeMounts: [{name: v, mountPath: /v}]}]`,
	},
	"init-failure": {
		script: "true", spec: "initContainers: [{name: a, image: REGISTRY/box:1, command: ['false']}]", status: []string{`"started":null`},
	},
	"post-start-failure": {
		script: "exec sleep 600", container: "lifecycle: {postStart: {exec: {command: ['false']}}}", spec: "terminationGracePeriodSeconds: 0",
		status: []string{`"reason":"PostStartFailed"`},
	},
	"liveness-restart": {
		restartPolicy: "OnFailure", volume: "emptyDir: {}", status: []string{`"restarts":1,`, `"exitCode":0,`},
		script:    "test -e /v/seen && exit; trap 'exit 1' TERM; touch /v/seen /sick; sleep 600 & wait",
		container: "livenessProbe: {exec: {command: [test, '!', -e, /sick]}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 60}",
	},
}

var terminationCases = map[pod.Name]conformanceCase{
	"message-non-root": {script: "printf done >/dev/termination-log", container: "securityContext: {runAsUser: 1500}", message: "done"},
	"message-path": {
		script: "printf custom >/new/reason", message: "custom",
		container: "terminationMessagePath: /new/reason, securityContext: {runAsUser: 1500, readOnlyRootFilesystem: true}",
	},
	"message-tail": {
		script:  "{ head -c 100000 /dev/zero | tr '\\0' x; printf end; } >/dev/termination-log",
		message: strings.Repeat("x", 4093) + "end",
	},
	"message-file-limit": {
		script: "dd if=/dev/zero of=/dev/termination-log bs=1M count=2; : >/dev/termination-log", output: "~No space left",
	},
	"message-per-attempt": {
		restartPolicy: "OnFailure", volume: "emptyDir: {}", script: "printf x >>/dev/termination-log; " + failOnce, message: "x",
	},
	"message-cleared": {
		restartPolicy: "OnFailure", volume: "emptyDir: {}", script: "test -e /v/seen || printf first >/dev/termination-log; " + failOnce,
	},
	"logs-on-error": {script: "echo a; printf b; exit 1", container: fallbackToLogs, message: "a\nb", status: []string{`"exitCode":1,`}},
	"logs-last-lines": {
		script: "yes old | head -n 9; yes | head -n 80; exit 1", container: fallbackToLogs,
		message: strings.Repeat("y\n", 80), status: []string{`"exitCode":1,`},
	},
	"logs-not-on-success":  {script: "echo a", container: fallbackToLogs},
	"logs-not-by-default":  {script: "echo a; exit 1", status: []string{`"exitCode":1,`}},
	"file-precedes-output": {script: "echo a; printf b >/dev/termination-log", container: fallbackToLogs, message: "b"},
	"volume-at-dev": {
		container: "command: [stat, -c, '%F', /dev/null], volumeMounts: [{name: dev, mountPath: /dev, readOnly: true}]",
		spec:      "volumes: [{name: dev, hostPath: {path: /dev}}]", output: "character special file",
	},
}

var securityCases = map[pod.Name]conformanceCase{
	"unknown-user": {script: "id -u; id -G", spec: "securityContext: {runAsUser: 1500}", output: "1500 0"},
	"container-user": {
		script: "id -u; id -g", spec: "securityContext: {runAsUser: 1, runAsGroup: 2}", container: "securityContext: {runAsUser: 3}",
		output: "3 2",
	},
	"non-root-image": {image: "user:1", script: "id -u", container: "securityContext: {runAsNonRoot: true}", output: "70"},
	"non-root-zero":  {image: "user:1", container: "securityContext: {runAsNonRoot: true, runAsUser: 0}", refusal: "runAsNonRoot"},
	"groups-merge":   {image: "user:1", script: "id -G", spec: "securityContext: {supplementalGroups: [80]}", output: "71 72 80"},
	"groups-strict": {
		image: "user:1", script: "id -G", output: "71 80 90",
		spec: "securityContext: {supplementalGroups: [80], fsGroup: 90, supplementalGroupsPolicy: Strict}",
	},
	"escalation": {image: "user:1", container: "command: [/setuid/id, -u]", output: "0"},
	"no-escalation": {
		image: "user:1", container: "command: [/setuid/id, -u], securityContext: {allowPrivilegeEscalation: false}", output: "70",
	},
	"unprivileged":   {ownNetwork: true, script: "! ip link set lo mtu 1400", output: "~not permitted"},
	"privileged":     {ownNetwork: true, script: "ip link set lo mtu 1400", container: "securityContext: {privileged: true}"},
	"read-only-root": {script: "! touch /file", container: "securityContext: {readOnlyRootFilesystem: true}", output: "~Read-only"},
	"sysctl": {
		script: "cat /proc/sys/kernel/shm_rmid_forced", output: "1",
		spec: "securityContext: {sysctls: [{name: kernel/shm_rmid_forced, value: '1'}]}",
	},
	"apparmor-default":    {script: "true", container: "securityContext: {appArmorProfile: {type: RuntimeDefault}}"},
	"apparmor-unconfined": {script: "true", container: "securityContext: {appArmorProfile: {type: Unconfined}}"},
	"apparmor-missing": {
		container: "securityContext: {appArmorProfile: {type: Localhost, localhostProfile: missing}}", refusal: `AppArmor profile "missing"`,
	},
}

var namespaceCases = map[pod.Name]conformanceCase{
	"own-pids":  {container: "command: [pidof, pidof, docker-registry]", output: "1"},
	"host-pids": {script: "pidof docker-registry | wc -w", spec: "hostPID: true", output: "1"},
	"own-ipc":   {script: "tail -n +2 /proc/sysvipc/shm | wc -l; ls /dev/shm | wc -l", output: "0 0"},
	"host-ipc":  {script: "tail -n +2 /proc/sysvipc/shm | wc -l; cat /dev/shm/file", spec: "hostIPC: true", output: "1 host-shm"},
	"shm-restart": {
		restartPolicy: "OnFailure", script: "test -e /dev/shm/seen || { touch /dev/shm/seen; false; }",
		status: []string{`"restarts":1,`, `"exitCode":0,`},
	},
	"managed-hosts": {
		ownNetwork: true, script: "hostname; grep -c $(hostname) /etc/hosts; grep 192.0.2.9 /etc/hosts", output: "managed-hosts 1 192.0.2.9 a b",
		spec: "hostAliases: [{ip: 192.0.2.9, hostnames: [a, b]}]",
	},
	"mounted-hosts": {
		container: "command: [cat, /etc/hosts], volumeMounts: [{name: hosts, mountPath: /etc/hosts}]",
		spec:      "volumes: [{name: hosts, hostPath: {path: DIR/hosts}}]", output: "192.0.2.1 mounted",
	},
}

var storageCases = map[pod.Name]conformanceCase{
	"empty-dir": {
		volume: "emptyDir: {}", container: "securityContext: {runAsUser: 1500}", output: "777 666 ok",
		script: "umask 0; echo 'echo ok' >/v/f; stat -c %a /v /v/f; chmod +x /v/f; /v/f",
	},
	"memory-dir": {
		volume: "emptyDir: {medium: Memory, sizeLimit: 10Mi}", container: "securityContext: {runAsUser: 1500}", output: "tmpfs 777 10240 ok",
		script: "stat -fc %T /v; stat -c %a /v | tail -c 4; df -Pk /v | awk 'NR == 2 {print $2}'; echo 'echo ok' >/v/f; chmod +x /v/f; /v/f",
	},
	"fs-group-sub-path": {
		volume: "emptyDir: {medium: Memory}", mount: "subPath: new/dir", spec: "securityContext: {runAsUser: 1500, fsGroup: 123}",
		script: "touch /v/f; stat -c %g /v /v/f; test -g /v", output: "123 123",
	},
	"host-sub-path": {volume: "hostPath: {path: DIR/host}", mount: "subPath: inner", script: "cat /v/file", output: "from-host"},
	"sub-path-parent": {
		volume: "emptyDir: {}", mount: "subPathExpr: $(P)", container: "env: [{name: P, value: ..}]", refusal: "subPath",
	},
	"sub-path-absolute": {
		volume: "emptyDir: {}", mount: "subPathExpr: $(P)", container: "env: [{name: P, value: /tmp}]", refusal: "subPath",
	},
	"config-map": {
		volume: "configMap: {name: m}", documents: configMapDocument, container: "securityContext: {runAsUser: 1500}",
		script: "cat /v/a; od -An -tx1 /v/bin; stat -Lc %a /v/a", output: "one 00 ff 644",
	},
	"config-map-items": {
		volume: "configMap: {name: m, items: [{key: b, path: x/y, mode: 0400}]}", documents: configMapDocument,
		script: "ls /v; stat -Lc %a /v/x/y; cat /v/x/y", output: "x 400 two",
	},
	"config-map-fs-group": {
		volume: "configMap: {name: m, defaultMode: 0400}", documents: configMapDocument, spec: "securityContext: {runAsUser: 1500, fsGroup: 123}",
		script: "stat -Lc '%a %g' /v/a; cat /v/a", output: "440 123 one",
	},
	"config-map-optional": {volume: "configMap: {name: none, optional: true}", script: "ls /v | wc -l", output: "0"},
	"projected": {
		volume: `projected: {sources: [{configMap: {name: m, items: [{key: a, path: a}]}}, {downwardAPI: {items: [
			{path: labels, fieldRef: {fieldPath: metadata.labels}}, {path: owner, fieldRef: {fieldPath: "metadata.annotations['owner']"}},
			{path: cpu, resourceFieldRef: {containerName: c, resource: requests.cpu, divisor: 1m}}]}}]}`,
		container: "resources: {requests: {cpu: 250m}}", documents: configMapDocument,
		script: "for file in a labels owner cpu; do cat /v/$file; echo; done", output: `one tier="db" ops 250`,
	},
}

var resourceCases = map[pod.Name]conformanceCase{
	"best-effort": {script: "cat /proc/self/oom_score_adj", output: "1000"},
	"burstable":   {script: "cat /proc/self/oom_score_adj", container: "resources: {requests: {cpu: 10m}}", output: "999"},
	"guaranteed": { // A sandbox can deny a negative score.
		script: "grep -cx -e -997 -e 0 /proc/self/oom_score_adj", container: "resources: {limits: {cpu: 1, memory: 64Mi}}", output: "1",
	},
	"oom-kill": {
		container: "command: [dd, if=/dev/zero, of=/dev/null, bs=128M, count=1], resources: {limits: {memory: 32Mi}}",
		status:    []string{`"exitCode":137,"reason":"OOMKilled"`},
	},
	"pod-limits": {
		script: readMemoryLimit + readCPULimit, spec: "resources: {limits: {cpu: 500m, memory: 64Mi}}", output: "67108864 50000 100000",
	},
	"container-limits": {
		script: readMemoryLimit + readCPULimit, spec: "resources: {limits: {cpu: 500m, memory: 64Mi}}",
		container: "resources: {limits: {cpu: 250m, memory: 32Mi}}", output: "33554432 25000 100000",
	},
	// Each container is within the limit, but both together are not.
	"pod-limit-is-shared": {
		container: "command: [dd, if=/dev/zero, of=/dev/null, bs=40M, count=1]", status: []string{`"reason":"OOMKilled"`},
		spec: `resources: {limits: {memory: 64Mi}},
			initContainers: [{name: a, image: REGISTRY/box:1, command: [dd, if=/dev/zero, of=/dev/shm/file, bs=1M, count=40]}]`,
	},
	"default-limits": {
		script: "test $CPU -ge 1 -a $MEMORY -ge 64",
		container: `env: [{name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}},
			{name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}]`,
	},
}
