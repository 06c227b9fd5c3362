//go:build linux

package workloads

import (
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil/vm"
)

func TestSecurityContext(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.writeFile("seccomp/no-mkdir.json",
			`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`)
		f.Config += "seccomp_directory = " + f.Dir + "/seccomp\n"
		f.StartAgent()
		root := f.declarePod("root", `{kind: Pod, spec: {containers: [{name: c, image: REGISTRY/box:1, securityContext: {runAsNonRoot: true}}]}}`)
		f.deployPod("p", `
kind: Pod
spec:
  securityContext:
    runAsUser: 1000
    runAsGroup: 2000
    fsGroup: 3000
    supplementalGroups: [4000]
    sysctls: [{name: net.core.somaxconn, value: "77"}, {name: kernel.shmmni, value: "88"}]
  containers:
  - name: strict
    image: REGISTRY/box:1
    command: IDLE
    securityContext:
      runAsNonRoot: true
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
    volumeMounts: [{name: v, mountPath: /new/v}]
  - name: admin
    image: REGISTRY/box:1
    command: IDLE
    securityContext: {runAsUser: 0, capabilities: {drop: [ALL], add: [NET_ADMIN]}, seccompProfile: {type: Unconfined}}
  - name: filtered
    image: REGISTRY/box:1
    command: IDLE
    securityContext: {seccompProfile: {type: Localhost, localhostProfile: no-mkdir.json}}
  volumes: [{name: v, emptyDir: {}}]
`)
		f.assertInContainer("p", "strict", expectedOutputs{
			readProcStatus("Uid"):                                      "1000 1000 1000 1000",
			readProcStatus("Gid"):                                      "2000 2000 2000 2000",
			readProcStatus("Groups"):                                   "2000 3000 4000",
			readProcStatus("CapBnd"):                                   "0000000000000000",
			readProcStatus("NoNewPrivs"):                               "1",
			readProcStatus("Seccomp"):                                  "2",
			"touch /tmp/f":                                             "~Read-only",
			"touch /new/v/f; stat -c %g /new/v/f":                      "3000",
			"cat /proc/sys/net/core/somaxconn /proc/sys/kernel/shmmni": "77 88",
		})
		f.assertInContainer("p", "admin", expectedOutputs{
			readProcStatus("CapEff"):  "0000000000001000",
			readProcStatus("Seccomp"): f.runOnHost("sed -n 's/^Seccomp://p' /proc/self/status"),
			"id -u; id -g":            "0 2000",
		})
		f.assertInContainer("p", "filtered", expectedOutputs{"mkdir /tmp/d": "~not permitted"})

		// These containers start from the filters that the runtime has compiled for the first pod.
		f.deployPod("second", `{kind: Pod, spec: {containers: [{name: default, image: REGISTRY/box:1, command: IDLE},
  {name: filtered, image: REGISTRY/box:1, command: IDLE,
    securityContext: {seccompProfile: {type: Localhost, localhostProfile: no-mkdir.json}}},
  {name: again, image: REGISTRY/box:1, command: IDLE}]}}`)
		f.assertInContainer("second", "filtered", expectedOutputs{"mkdir /tmp/d": "~not permitted"})
		f.assertInContainer("second", "again", expectedOutputs{
			readProcStatus("Seccomp"): "2", "mkdir /tmp/d && echo created": "created", "unshare -U true": "~not permitted",
		})
		f.assertOutput("runAsNonRoot", f.WaitForUpdate("root", root, pod.UpdateRejected).Message, "~would run as root")
	})
}

func TestResourceLimits(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.StartAgent()
		f.deployPod("p", `
kind: Pod
spec:
  hostNetwork: true
  containers:
  - name: c
    image: REGISTRY/box:1
    command: [sh, -c, 'trap "exec dd if=/dev/zero of=/dev/null bs=128M count=1" USR1; trap exit TERM; echo up; sleep 600 & wait']
    resources: {limits: {cpu: 500m, memory: 48Mi}, requests: {cpu: 250m}}
    env: [{name: LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}]
`)
		const inCgroupRoot = "cd /sys/fs/cgroup; "
		const checkCPUWeight = "if test -e cpu.weight; then test $(cat cpu.weight) -lt 100; else test $(cat cpu/cpu.shares) = 256; fi"
		f.assertInContainer("p", "c", expectedOutputs{
			"echo $LIMIT": "48",
			inCgroupRoot + "cat cpu.max 2>/dev/null || cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us": "50000 100000",
			inCgroupRoot + "cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes":            "50331648",
			inCgroupRoot + checkCPUWeight + "; echo $?":                                                "0",
		})
		f.WaitForLog("up", "p")
		f.TryBerth("exec", "p", "--", "kill", "-USR1", "1")
		status := f.WaitForStatus("p", func(s pod.Status) bool { return s.Containers[0].ExitCode != nil })
		f.assertOutput("container", vm.ToJSON(status.Containers[0]), `~"exitCode":137,"reason":"OOMKilled"`)
	})
}

func TestHostPathsAndDevices(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.attachDisk("echo on-disk | dd of=img conv=notrunc")
		f.runOnHost("mount --make-shared /mnt; mkdir -p /mnt/tree/later; echo plain >file; echo library >libgpu.so; mknod /dev/gpu0 c 1 5")
		f.writeFile("/run/cdi/gpu.json", f.expandManifest(`{"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu",
			"devices": [{"name": "0", "containerEdits": {
			"env": ["GPU=0"], "deviceNodes": [{"path": "/dev/gpu0"}],
			"mounts": [{"hostPath": "DIR/libgpu.so", "containerPath": "/usr/lib/libgpu.so", "options": ["ro", "bind"]}]}}]}`))
		manifest := `
kind: Pod
spec:
  hostNetwork: true
  hostPID: true
  containers:
  - name: c
    image: REGISTRY/box:1
    command: IDLE
    resources: {limits: {nvidia.com/gpu: 1}}
    volumeMounts:
    - {name: file, mountPath: /file}
    - {name: new, mountPath: /new}
    - {name: block, mountPath: /dev/xvda, readOnly: true}
    - {name: tree, mountPath: /tree, mountPropagation: HostToContainer}
  volumes:
  - {name: file, hostPath: {path: DIR/file, type: File}}
  - {name: new, hostPath: {path: DIR/new, type: FileOrCreate}}
  - {name: block, hostPath: {path: /dev/disk/by-id/google-data, type: BlockDevice}}
  - {name: tree, hostPath: {path: /mnt/tree, type: Directory}}
`
		f.StartAgent()
		f.deployPod("p", manifest)
		f.runOnHost("mount -t tmpfs later /mnt/tree/later; touch /mnt/tree/later/f")
		f.assertInContainer("p", "c", expectedOutputs{
			"cat /file; echo written >/new": "plain",
			"head -n1 /dev/xvda":            "on-disk",
			"echo x >/dev/xvda":             "~not permitted",
			"ls /tree/later":                "f",
			"pidof docker-registry | wc -w": "1",
			"echo $GPU; cat /usr/lib/libgpu.so; head -c3 /dev/gpu0 | wc -c": "0 library 3",
		})
		f.assertOnHost(expectedOutputs{"cat new": "written"})

		before := f.ExecShell("p", "readlink /proc/self/ns/mnt")
		for _, bad := range []struct{ old, new, expected string }{
			{"type: File}", "type: Socket}", "Socket"},
			{"/mnt/tree,", "/mnt/missing,", "/mnt/missing"},
			{"gpu: 1", "gpu: 2", "nvidia.com/gpu=1"},
		} {
			f.declarePod("p", strings.Replace(manifest, bad.old, bad.new, 1))
			f.waitForMessage("p", bad.expected)
		}
		f.assertInContainer("p", "c", expectedOutputs{"readlink /proc/self/ns/mnt": before})
	})
}
