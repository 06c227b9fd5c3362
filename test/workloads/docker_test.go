//go:build linux

package workloads

import (
	"archive/tar"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/test/testutil/archive"
	"berth/test/testutil/docker"
	"berth/test/testutil/registry"
)

// inspectScript prints what a container sees. It omits what depends on Docker's version or storage driver: two paths that only
// newer versions mask, the filesystem of / and of the files in /etc, and the flags that crun and runc choose. It also omits
// /dev/core, which runc creates only if the kernel has /proc/kcore.
const inspectScript = `
echo files; stat -c '%N %F %a %u:%g' /.dockerenv /etc /etc/* /dev /dev/shm /dev/pts /dev/mqueue /tmp 2>&1
ls -A / /dev /dev/shm | grep -vx core
echo contents; tail -n +1 /etc/hosts /etc/resolv.conf /etc/hostname; grep -c ' /proc ' /etc/mtab; hostname
echo mounts; awk '$5 !~ "^/(host/.*|proc/interrupts|sys/devices/virtual/powercap)?$" {
	propagation = $7; sub(/:.*/, "", propagation)
	if ($5 ~ "^/(proc/|sys/firmware)") print $5
	else if ($5 ~ "^/(etc/|dev/console|sys/fs/cgroup$)") print $5, substr($6, 1, 2)
	else print $5, $6, propagation, $(NF - 2)
}' /proc/1/mountinfo | sort
echo later; ls /private/later /follows/later /host/mnt/tree/later 2>&1; df -Pk /dev/shm /dev | awk '{print $2}'
echo process; tr '\0' '\n' </proc/1/environ | sort; readlink /proc/1/cwd
grep -E '^(Uid|Gid|Groups|Umask|Cap(Prm|Eff|Bnd|Amb)|NoNewPrivs|Seccomp):' /proc/1/status
`

// assertSameAsDocker runs script in Berth's konlet container and in the Docker container "reference", and compares the outputs.
func (f fixture) assertSameAsDocker(description, script string) {
	f.T.Helper()
	expected, err := exec.Command("docker", "exec", "reference", "sh", "-c", "exec 2>&1; "+script).Output()
	f.RequireNoError(err)
	if diff := cmp.Diff(strings.TrimSpace(string(expected)), f.ExecShell("container", "exec 2>&1; "+script)); diff != "" {
		f.T.Errorf("%s (-Docker +Berth):\n%s", description, diff)
	}
}

func TestKonlet_SameAsDocker(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.writeFile("hosts", "# a comment\n127.0.0.1 localhost\n192.0.2.1 first")
		f.writeFile("resolv.conf", "# a comment\ndomain example.test\nnameserver 127.0.0.53\nsortlist 192.0.2.0\noptions edns0 ndots:2\n")
		f.runOnHost(`mount --bind hosts /etc/hosts; mount --bind resolv.conf /etc/resolv.conf; mount --make-rshared /
			mkdir -p /mnt/tree/later /mnt/tree/earlier /mnt/plain; mount -t tmpfs earlier /mnt/tree/earlier`)
		// Docker 20.10 gives mode 0600 to a directory that has no entry in any layer.
		binDir := archive.Entry{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755}
		f.pushImage("box:1", registry.Busybox{Entries: []archive.Entry{binDir, {Typeflag: tar.TypeDir, Name: "etc/", Mode: 0o755}}})
		f.pushImage("links:1", registry.Busybox{
			Config: v1.Config{User: "nobody", WorkingDir: "/srv/new", Env: []string{"A=image"}},
			Entries: []archive.Entry{
				binDir, {Typeflag: tar.TypeDir, Name: "etc/", Mode: 0o775, Gid: 5},
				{Typeflag: tar.TypeSymlink, Name: "etc/resolv.conf", Linkname: "/run/resolv.conf"}, archive.File("etc/mtab", "stale"),
			},
		})
		docker.Start(f.T)
		f.StartAgent()
		// The arguments of docker run are those of konlet's request.
		const runInDocker = "docker run --detach --name=reference --network=host --stop-signal=KILL "
		const idleArguments = ` sh -c 'trap exit TERM; echo up; sleep 600 & wait'`
		const idleCommand = `[sh, -c, 'trap exit TERM; echo up; sleep 600 & wait']`
		f.runOnHost(f.expandManifest(runInDocker + "-e B=b -v /mnt/tree:/private -v /mnt/tree:/follows:rslave -v /mnt/plain:/read-only:ro " +
			"-v /:/host REGISTRY/box:1" + idleArguments))
		f.deployPod("container", `
spec:
  containers:
  - image: REGISTRY/box:1
    command: `+idleCommand+`
    env: [{name: B, value: b}]
    volumeMounts:
    - {name: tree, mountPath: /private}
    - {name: tree, mountPath: "/follows:rslave"}
    - {name: plain, mountPath: /read-only, readOnly: true}
    - {name: root, mountPath: /host}
  volumes: [{name: tree, hostPath: {path: /mnt/tree}}, {name: plain, hostPath: {path: /mnt/plain}}, {name: root, hostPath: {path: /}}]
`)
		f.WaitForLog("up", "container")
		f.runOnHost("mount -t tmpfs later /mnt/tree/later; touch /mnt/tree/later/file")
		f.assertSameAsDocker("first start", inspectScript)

		f.writeFile("hosts", "127.0.0.1 localhost\n192.0.2.2 second\n")
		f.writeFile("resolv.conf", "nameserver 127.0.0.2\n")
		f.assertSameAsDocker("changes", `rm /.dockerenv /etc/mtab; touch /layer /dev/shm/file /dev/file
			for file in hosts hostname resolv.conf; do echo '# edited' >>/etc/$file; cat /etc/$file; done`)
		f.runOnHost("docker restart reference")
		f.TryBerth("exec", "container", "--", "kill", "1")
		f.waitForRestarts("container", 1)
		f.assertSameAsDocker("restart", inspectScript)

		f.runOnHost(f.expandManifest("docker rm --force reference; " + runInDocker + "--tty REGISTRY/links:1" + idleArguments))
		f.deployPod("container", `spec: {containers: [{image: REGISTRY/links:1, tty: true, command: `+idleCommand+`}]}`)
		f.assertSameAsDocker("a terminal, a user and symbolic links", inspectScript)
	})
}
