//go:build linux

package workloads

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/test/testutil/fakemetadata"
	"berth/test/testutil/loopdev"
	"berth/test/testutil/vm"
)

const (
	konletMounts = "/mnt/disks/gce-containers-mounts"
	diskDir      = konletMounts + "/gce-persistent-disks/data"
)

// attachDisk mounts a private /dev and attaches a disk named "data". script initializes its backing file, img.
func (f fixture) attachDisk(script string) {
	f.T.Helper()
	f.runOnHost(loopdev.PrivateDevScript)
	loopdev.Attach(f.T, f.Dir, script)
	machine := fakemetadata.DefaultMachine()
	machine.Disks = append(machine.Disks, metadata.Disk{DeviceName: "data", Mode: "READ_WRITE"})
	f.Metadata.SetMachine(machine)
}

func TestKonlet_PrivilegedTerminal(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.StartAgent()
		f.deployPod("container", `
spec:
  containers:
  - name: shell
    image: REGISTRY/box:1
    securityContext: {privileged: true}
    tty: true
    stdin: true
  - name: logwriter
    image: REGISTRY/box:1
    tty: true
    command: [sh, -c, 'trap "echo signaled" USR1; echo on $(tty) $TERM; while :; do sleep 600 & wait; done']
  - name: reader
    image: REGISTRY/box:1
    stdin: true
    command: [cat]
`)
		f.WaitForLog("on /dev/pts/0 xterm", "container", "-c", "logwriter")
		f.assertInContainer("container", "shell", expectedOutputs{
			readProcStatus("CapEff"):  f.runOnHost("sed -n 's/^CapBnd://p' /proc/self/status"),
			readProcStatus("Seccomp"): f.runOnHost("sed -n 's/^Seccomp://p' /proc/self/status"),
			"mount -t tmpfs x /tmp; ls /dev/loop-control; grep -c /proc/keys /proc/mounts": "/dev/loop-control 0",
			"grep ' /sys ' /proc/mounts": "~sysfs rw",
		})
		f.assertInContainer("container", "reader", expectedOutputs{"touch /sys/class/net/lo/mtu": "~Read-only", "ls /sys/firmware": ""})
		for round := range 2 {
			previousPIDs := f.FindSupervisors()
			f.KillSupervisor()
			f.WaitUntil(func() error {
				if currentPIDs := f.FindSupervisors(); len(currentPIDs) != 1 || currentPIDs[0] == previousPIDs[0] {
					return fmt.Errorf("expected one new supervisor, got PIDs %v", currentPIDs)
				} else if output, code := f.TryBerth("exec", "container", "-c", "logwriter", "--", "kill", "-USR1", "1"); code != 0 {
					return fmt.Errorf("exec: %s", output)
				}
				return nil
			})
			f.WaitUntil(func() error {
				if log := f.RunBerth("logs", "container", "-c", "logwriter"); strings.Count(log, "signaled") <= round {
					return fmt.Errorf("unexpected log %q", log)
				}
				return nil
			})
		}
		status, err := f.GetStatus("container")
		f.RequireNoError(err)
		for _, c := range status.Containers {
			if !c.Running || c.RestartCount > 0 {
				f.T.Errorf("killing the supervisor stopped or restarted the container %s", vm.ToJSON(c))
			}
		}
	})
}

func TestKonlet_VolumesAndFirewall(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		f.attachDisk(`printf ',8M\n,\n' | sfdisk img`)
		f.runOnHost("iptables -P INPUT DROP; iptables -A INPUT -i lo -j ACCEPT")
		const rules = "iptables -S"
		closedRules := f.runOnHost(rules)
		declaration := func(version, partition string) string {
			return `
metadata: {annotations: {berth/deletion-grace: 0s}}
spec:
  containers:
  - name: db
    image: REGISTRY/box:1
    command: IDLE
    env: [{name: V, value: ` + version + `}]
    volumeMounts:
    - {name: host, mountPath: /host}
    - {name: host, mountPath: /host-ro, readOnly: true}
    - {name: memory, mountPath: /memory}
    - {name: disk, mountPath: /disk}
  volumes:
  - {name: host, hostPath: {path: DIR/made}}
  - {name: memory, emptyDir: {medium: Memory}}
  - {name: disk, gcePersistentDisk: {pdName: data, fsType: ext4, partition: ` + partition + `}}
`
		}
		f.StartAgent()
		f.deployPod("plain", `{kind: Pod, spec: {hostNetwork: true, containers: [{name: c, image: REGISTRY/box:1, command: IDLE}]}}`)
		f.assertOnHost(expectedOutputs{rules: closedRules})
		f.WaitForUpdate("container", f.declarePod("container", declaration("1", "0")), pod.UpdateRejected)
		f.AssertReason(f.waitForMessage("container", "partition table"), pod.ReasonVolumeFailed)

		f.deployPod("container", declaration("1", "2"))
		f.assertInContainer("container", "db", expectedOutputs{
			"touch /host/h /memory/m /disk/d /layer /host-ro/x": "touch: /host-ro/x: Read-only file system",
			"stat -fc %T /memory":                               "tmpfs",
		})
		f.assertOnHost(expectedOutputs{"ls made; ls " + konletMounts + "/tmpfss/memory; ls " + diskDir: "h m d lost+found", rules: "~-p udp"})
		const mountID = "findmnt -no id " + diskDir
		openRules, id := f.runOnHost(rules), f.runOnHost(mountID)

		f.TryBerth("exec", "container", "--", "kill", "1")
		f.WaitForStatus("container", func(s pod.Status) bool { return s.Containers[0].RestartCount == 1 && s.Containers[0].Running })
		f.assertInContainer("container", "db", expectedOutputs{"ls /layer /memory/m": "/layer /memory/m"})

		f.KillAgent()
		f.StartAgent()
		f.deployPod("container", declaration("2", "2"))
		f.assertInContainer("container", "db", expectedOutputs{"echo $V /laye* /memory/* /disk/d* /host/*": "2 /laye* /memory/* /disk/d /host/h"})
		f.assertOnHost(expectedOutputs{rules: openRules, mountID: id})

		f.DeleteManifest("container")
		f.WaitForRemoval("container")
		f.assertOnHost(expectedOutputs{rules: closedRules, "ls made; grep " + konletMounts + " /proc/mounts || true": "h"})
	})
}

func TestKonlet_LargeEmptyDisk(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		f.attachDisk("truncate -s 500G img")
		f.StartAgent()
		hash := f.declarePod("container", `
spec:
  containers: [{name: c, image: REGISTRY/box:1, command: IDLE, volumeMounts: [{name: disk, mountPath: /disk}]}]
  volumes: [{name: disk, gcePersistentDisk: {pdName: data}}]
`)
		f.WaitForReady("container", hash)
		f.assertInContainer("container", "c", expectedOutputs{"ls /disk": "lost+found"})
	})
}

func TestKonlet_KeysAndCompletion(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		newEchoManifest := func(word string) string {
			return f.expandManifest(`spec: {restartPolicy: OnFailure,
  containers: [{image: REGISTRY/box:1, command: [echo, ` + word + `], workingDir: /x}]}`)
		}
		f.RequireNoError(f.Metadata.SetInstanceAttribute(pod.KeyKonletDeclaration, newEchoManifest("old-key")))
		f.StartAgent()
		f.RunBerth("wait", "container")
		status := f.WaitForStatus("container", func(s pod.Status) bool { return s.Phase == pod.PhaseSucceeded })
		f.assertOutput("warnings", vm.ToJSON(status.Warnings), "~workingDir")

		// Renaming the key does not change the manifest. An edit is deferred until the next boot.
		f.RequireNoError(f.Metadata.ReplaceInstanceAttributes(map[string]string{pod.KeyContainerDeclaration: newEchoManifest("old-key")}))
		f.RequireNoError(f.Metadata.ReplaceInstanceAttributes(map[string]string{
			pod.KeyContainerDeclaration: newEchoManifest("new-key"),
			pod.KeyKonletDeclaration:    newEchoManifest("ignored"),
		}))
		f.WaitForStatus("container", func(s pod.Status) bool {
			return s.IntentHash == pod.ComputeHash(newEchoManifest("new-key")) && s.Reason == pod.ReasonUpdateDeferred &&
				strings.Contains(s.Message, "berth restart")
		})
		f.assertOutput("log", f.RunBerth("logs", "container"), "old-key")
		f.Reboot()
		f.StartAgent()
		if log := f.WaitForLog("new-key", "container"); strings.Count(log, "old-key") > 1 || strings.Contains(log, "ignored") {
			f.T.Errorf("unexpected log %q", log)
		}
		f.RunBerth("wait", "container")
		f.WaitForUpdate("container", f.SetManifest("container", newEchoManifest("restarted")), pod.UpdateProgressing)
		f.RunBerth("restart", "container")
		f.WaitForLog("restarted", "container")
	})
}

func TestKonlet_PrunesOnlyUnreferencedNamedVolume(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		const declaration = `
metadata: {annotations: {berth/deletion-grace: 0s}}
spec:
  containers: [{name: db, image: REGISTRY/box:1, command: IDLE, volumeMounts: [{name: v, mountPath: /data}]}]
  volumes: [{name: v, hostPath: {path: named-volume}}]
`
		f.StartAgent()
		hash := f.deployPod("container", declaration).RevisionHash
		f.assertInContainer("container", "db", expectedOutputs{"echo kept >/data/f": ""})

		// A stopped pod has nothing mounted.
		f.RunBerth("stop", "container")
		f.WaitForCondition("the run's resources to be released", func() bool {
			return !slices.ContainsFunc(f.ListLeakedResources(), func(resource string) bool { return strings.Contains(resource, "container.1") })
		})
		f.RunBerth("prune", "--volumes")
		f.RunBerth("start", "container")
		f.WaitForReady("container", hash)
		f.assertInContainer("container", "db", expectedOutputs{"cat /data/f": "kept"})

		f.DeleteManifest("container")
		f.WaitForRemoval("container")
		f.assertOutput("prune", f.RunBerth("prune", "--volumes"), "~named-volume")
		f.deployPod("container", declaration)
		f.assertInContainer("container", "db", expectedOutputs{"ls /data": ""})
	})
}
