//go:build linux

package workloads

import (
	"archive/tar"
	"os"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/test/testutil/archive"
	"berth/test/testutil/registry"
)

func TestImage_DockerDefaults(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.pushImage("user:1", registry.Busybox{
			Config: v1.Config{
				User: "app", WorkingDir: "/srv/new", StopSignal: "SIGUSR1", Env: []string{"A=image", "B=image", "PATH=/bin"},
				Cmd: []string{"sh", "-c", `trap 'echo got USR1; exit' USR1; echo up >/dev/stdout; sleep 600 & wait`},
			},
			Files: map[string]string{"/etc/passwd": "app:x:70:71::/home/app:/bin/sh\n", "/etc/group": "app:x:71:\nextra:x:72:app\n"},
		})
		f.runOnHost("prlimit --pid $PPID --nofile=1024:") // the soft limit of a systemd service
		f.StartAgent()
		f.deployPod("container", `spec: {containers: [{name: root, image: REGISTRY/box:1, command: IDLE}]}`)
		f.deployPod("user", `{kind: Pod, spec: {containers: [{name: user, image: REGISTRY/user:1, env: [{name: B, value: pod}]}]}}`)
		hostname, err := os.Hostname()
		f.RequireNoError(err)
		f.assertInContainer("container", "root", expectedOutputs{
			readProcStatus("CapEff"):                              "00000000a80425fb",
			readProcStatus("CapBnd"):                              "00000000a80425fb",
			readProcStatus("CapInh"):                              "0000000000000000",
			readProcStatus("Seccomp"):                             "2",
			readProcStatus("NoNewPrivs"):                          "0",
			readProcStatus("Umask"):                               "0022",
			readProcStatus("SigBlk"):                              "0000000000000000",
			"test $(ulimit -n) = $(ulimit -Hn) && ls /.dockerenv": "/.dockerenv",
			"unshare -U true":                                     "~not permitted",
			"mount -t tmpfs x /tmp":                               "~permission denied",
			"mknod /tmp/d b 7 0; head -c1 /tmp/d":                 "~not permitted",
			"ls /sys/firmware; cat /proc/keys":                    "",
			"echo 1 >/proc/sys/kernel/shmmni":                     "~Read-only",
			"cd /sys/fs/cgroup; cd pids; mkdir x":                 "~Read-only",
			"ls /dev | grep -v core":                              "fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero",
			"stat -c %a / /dev/shm /tmp":                          "755 1777 1777",
			"df -k /dev/shm":                                      "~ 65536 ",
			"cat /proc/1/oom_score_adj":                           "1000",
			"ls /proc/1/fd; readlink /proc/1/fd/0":                "0 1 2 /dev/null",
			"cat /etc/hosts":                                      "~localhost",
			"cat /etc/resolv.conf":                                f.runOnHost("cat /etc/resolv.conf"),
			"hostname; cat /etc/hostname":                         hostname + " " + hostname,
			"tr '\\0' '\\n' </proc/1/environ | sort; pwd": "HOME=/root HOSTNAME=" + hostname +
				" PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin /",
		})
		f.assertInContainer("user", "user", expectedOutputs{
			readProcStatus("Uid"):        "70 70 70 70",
			readProcStatus("Groups"):     "71 72",
			readProcStatus("CapEff"):     "0000000000000000",
			"readlink /proc/1/cwd":       "/srv/new",
			"echo $HOME $PATH $A $B":     "/home/app /bin image pod",
			"hostname; cat /etc/hosts":   "~user",
			"touch /dev/shm/f /tmp/f /f": "touch: /f: Permission denied",
		})
		f.WaitForLog("up", "user")
		f.RunBerth("stop", "user")
		f.WaitForLog("got USR1", "user")
	})
}

func TestImage_CommandAndArgs(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		f.pushImage("echo:1", registry.Busybox{Config: v1.Config{Entrypoint: []string{"echo", "entry"}, Cmd: []string{"cmd"}}})
		f.StartAgent()
		f.declarePod("container", `
spec:
  restartPolicy: Never
  containers:
  - {name: neither, image: REGISTRY/echo:1}
  - {name: args, image: REGISTRY/echo:1, args: [$(A), 1.10], env: [{name: A, value: a}]}
  - {name: command, image: REGISTRY/echo:1, command: [echo, own]}
  - {name: both, image: REGISTRY/echo:1, command: [echo], args: [own, args]}
`)
		f.RunBerth("wait", "container")
		for name, expected := range map[string]string{"neither": "entry cmd", "args": "entry $(A) 1.10", "command": "own", "both": "own args"} {
			f.assertOutput(name, f.RunBerth("logs", "container", "-c", name), expected)
		}
	})
}

func TestImage_VolumePersistsUntilPruned(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		for _, tag := range []string{"1", "2"} {
			f.pushImage("db:"+tag, registry.Busybox{
				Config: v1.Config{User: "nobody", Volumes: map[string]struct{}{"/data": {}}},
				Entries: []archive.Entry{
					{Typeflag: tar.TypeDir, Name: "data/", Mode: 0o700, Uid: 65534},
					archive.File("data/seed", tag),
				},
			})
		}
		newManifest := func(tag string) string {
			return `{kind: Pod, metadata: {annotations: {berth/deletion-grace: 0s}},
spec: {hostNetwork: true, containers: [{name: db, image: "REGISTRY/db:` + tag + `", command: IDLE}]}}`
		}
		removePod := func() {
			f.DeleteManifest("db")
			f.WaitForRemoval("db")
		}
		f.StartAgent()
		f.deployPod("db", newManifest("1"))
		f.assertInContainer("db", "db", expectedOutputs{"touch /data/mine /tmp/layer; cat /data/seed": "1"})
		f.deployPod("db", newManifest("2"))
		f.RunBerth("prune", "--volumes")
		f.assertInContainer("db", "db", expectedOutputs{"ls /tmp /data; cat /data/seed": "/data: mine seed /tmp: 1"})
		removePod()
		f.RunBerth("prune")
		f.deployPod("db", newManifest("2"))
		f.assertInContainer("db", "db", expectedOutputs{"ls /data": "mine seed"})
		removePod()
		f.assertOutput("prune", f.RunBerth("prune", "--volumes"), "~/data")
		f.deployPod("db", newManifest("2"))
		f.assertInContainer("db", "db", expectedOutputs{"ls /data; cat /data/seed": "seed 2"})
	})
}

func TestImage_PullPolicy(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		newManifest := func(policy string) string {
			return `{kind: Pod, spec: {hostNetwork: true,
containers: [{name: c, image: REGISTRY/moving:1, imagePullPolicy: ` + policy + `, command: IDLE}]}}`
		}
		first := f.pushImage("moving:1", registry.Busybox{Files: map[string]string{"/v": "1"}})
		f.StartAgent()
		f.declarePod("never", newManifest("Never"))
		f.waitForMessage("never", "Never")
		f.assertOutput("IfNotPresent, absent", f.deployPod("a", newManifest("IfNotPresent")).Containers[0].Digest, first)
		second := f.pushImage("moving:1", registry.Busybox{Files: map[string]string{"/v": "2"}})
		f.assertOutput("IfNotPresent, present", f.deployPod("b", newManifest("IfNotPresent")).Containers[0].Digest, first)
		f.assertOutput("Never, present", f.deployPod("c", newManifest("Never")).Containers[0].Digest, first)
		f.assertOutput("Always", f.deployPod("d", newManifest("Always")).Containers[0].Digest, second)
	})
}
