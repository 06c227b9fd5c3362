//go:build linux

package workloads

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/docker"
	"berth/test/testutil/loopdev"
	"berth/test/testutil/registry"
)

const (
	konletContainer        = "klt-db-abcd"
	inspectKonletContainer = "docker inspect --format '{{.State.Running}} {{.HostConfig.RestartPolicy.Name}}' " + konletContainer
	execInKonletContainer  = "docker exec " + konletContainer + " "
	konletDeclaration      = `
spec:
  containers:
  - name: db
    image: REGISTRY/db:1
    command: IDLE
    volumeMounts: [{name: disk, mountPath: /disk}]
  volumes: [{name: disk, gcePersistentDisk: {pdName: data}}]
`
)

// startKonletContainer starts a Docker daemon and runs the container of konletDeclaration as konlet would.
func (f fixture) startKonletContainer() *docker.Daemon {
	f.pushImage("db:1", registry.Busybox{Config: v1.Config{Volumes: map[string]struct{}{"/data": {}}}})
	f.attachDisk("mkfs.ext4 -q img")
	f.runOnHost("mkdir -p " + diskDir + "; mount " + loopdev.Device + " " + diskDir)
	daemon := docker.Start(f.T)
	f.runOnHost(f.expandManifest("docker run --detach --network=host --restart=always --stop-signal=KILL --name=" + konletContainer +
		" --volume=" + diskDir + ":/disk REGISTRY/db:1 sleep 600; " + execInKonletContainer + "touch /data/docker /disk/docker"))
	return daemon
}

func TestMigrate_Undo(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		f.startKonletContainer()
		f.RequireNoError(f.Metadata.SetInstanceAttribute(pod.KeyKonletDeclaration, f.expandManifest(konletDeclaration)))
		f.StartAgent()
		f.AssertReason(f.waitForMessage("container", konletContainer+" is running; run berth migrate"), pod.ReasonBlockedByKonlet)

		// If the pod fails to start, migrate restores konlet's container.
		f.declarePod("container", `spec: {containers: [{name: db, image: REGISTRY/db:1, command: [/missing]}]}`)
		f.WaitForStatus("container", func(s pod.Status) bool { return s.IntentHash != pod.ComputeHash(f.expandManifest(konletDeclaration)) })
		output, _ := f.TryBerth("migrate")
		f.assertOutput("migrate", output, "~back on konlet")
		f.assertOnHost(expectedOutputs{inspectKonletContainer: "true always"})

		f.WaitForUpdate("container", f.declarePod("container", konletDeclaration), pod.UpdateProgressing)
		f.assertOutput("migrate", f.RunBerth("migrate"), "~Berth runs the container")
		f.assertOnHost(expectedOutputs{inspectKonletContainer: "false no"})
		f.assertInContainer("container", "db", expectedOutputs{"touch /disk/berth; ls /data/* /disk/docker": "/data/docker /disk/docker"})
		f.assertOutput("migrate again", f.RunBerth("migrate"), "~already")

		f.RunBerth("migrate", "--undo")
		f.assertOnHost(expectedOutputs{inspectKonletContainer: "true always", execInKonletContainer + "ls /disk": "berth docker lost+found"})
		f.WaitForStatus("container", func(s pod.Status) bool { return s.Phase == pod.PhaseStopped })
		output, _ = f.TryBerth("start", "container")
		f.assertOutput("start beside konlet's container", output, "~blocked by konlet")
	})
}

func TestMigrate_RenameKeyAndReboot(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		daemon := f.startKonletContainer()
		f.declarePod("container", konletDeclaration)
		f.StartAgent()
		f.waitForMessage("container", "blocked by konlet")

		// The sandbox cannot change the kernel's boot time, so the container's creation time is moved before it.
		f.RequireNoError(f.Metadata.SetInstanceAttribute(pod.KeyKonletDeclaration, f.expandManifest(konletDeclaration)))
		daemon.Stop()
		f.Reboot()
		testutil.RunShell(f.T, daemon.DataRoot, `sed -i -E 's/"Created":"[0-9]{4}/"Created":"2001/' containers/*/config.v2.json`)
		daemon.Resume()
		f.StartAgent()
		f.waitForMessage("container", "blocked by konlet") // konlet owns the container while its metadata key exists
		f.assertOnHost(expectedOutputs{inspectKonletContainer: "true always"})

		f.Metadata.DeleteInstanceAttribute(pod.KeyKonletDeclaration)
		f.WaitForReady("container", pod.ComputeHash(f.expandManifest(konletDeclaration)))
		f.assertOnHost(expectedOutputs{inspectKonletContainer: "false no"})
		f.assertInContainer("container", "db", expectedOutputs{"ls /disk": "docker lost+found"})
		f.assertOutput("undo", f.RunBerth("migrate", "--undo"), "~stays stopped, because konlet's mounts for it no longer exist")
	})
}

func TestMigrate_NamedVolumeUsesDockerData(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		daemon := docker.Start(f.T)
		runInDocker := f.expandManifest("docker run --rm --network=host --volume=orders:/data REGISTRY/box:1 ")
		f.runOnHost(runInDocker + "sh -c 'echo docker >/data/file'")

		// Berth must find the volume without a running daemon.
		daemon.Stop()
		f.StartAgent()
		f.deployPod("container", `
metadata: {annotations: {berth/deletion-grace: 0s}}
spec:
  containers: [{name: db, image: REGISTRY/box:1, command: IDLE, volumeMounts: [{name: v, mountPath: /data}]}]
  volumes: [{name: v, hostPath: {path: orders}}]
`)
		f.assertInContainer("container", "db", expectedOutputs{"cat /data/file; echo berth >>/data/file": "docker"})

		// The directory is used in place, and prune never deletes it.
		f.DeleteManifest("container")
		f.WaitForRemoval("container")
		f.RunBerth("prune", "--volumes")
		daemon.Resume()
		f.assertOnHost(expectedOutputs{runInDocker + "cat /data/file": "docker berth"})
	})
}
