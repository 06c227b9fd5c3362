//go:build linux

package workloads

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/platform/cgroup"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// accessManifest is a pod with the fields of its container, and with a writable and a read-only volume.
const accessManifest = `{kind: Pod, spec: {terminationGracePeriodSeconds: 0, containers: [{name: app, %s,
  volumeMounts: [{name: data, mountPath: /data}, {name: data, mountPath: /readonly, readOnly: true}, {name: temp, mountPath: /temp}]}],
  volumes: [{name: data, hostPath: {path: DIR/%s, type: DirectoryOrCreate}}, {name: temp, emptyDir: {}}]}}`

// TestAccess runs berth exec, cp and debug against containers that run, cannot start, are stopped or lack an image, and an artifact.
func TestAccess(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.pushImage("app:1", registry.Busybox{Files: map[string]string{
			"/etc/passwd": "root:x:0:0::/root:/bin/sh\napp:x:70:71::/home/app:/bin/sh\n", "/etc/group": "app:x:71:\nextra:x:72:app\n",
			"/etc/origin": "app-image",
		}})
		artifact := archive.Tar(archive.File("launch", "#!/bin/sh\nexec sleep 600\n"), archive.File("orphan", "#!/missing\n"))
		f.writeFile("app.tar", string(artifact))
		f.StartAgent()
		f.declarePod("broken", fmt.Sprintf(accessManifest, "image: REGISTRY/app:1, command: [/missing]", "broken"))
		f.writeFile("unpulled/file", "stored")
		f.declarePod("unpulled", fmt.Sprintf(accessManifest, "image: REGISTRY/missing:1", "unpulled"))
		hostHash := f.declarePod("host", fmt.Sprintf(`{kind: Pod, spec: {containers: [{name: app, command: [launch],
			artifact: {url: DIR/app.tar, sha256: "%x"}, securityContext: {runAsUser: 70}}]}}`, sha256.Sum256(artifact)))
		f.declarePod("container", `{spec: {
			containers: [{name: c, image: REGISTRY/box:1, command: [/bin/sh, -c, 'echo preserved >/report; rm /bin/sh']}]}}`)
		f.deployPod("stopped", `{kind: Pod, spec: {terminationGracePeriodSeconds: 0, volumes: [{name: v, persistentVolumeClaim: {claimName: v}}],
			containers: [{name: app, image: REGISTRY/app:1, command: IDLE, volumeMounts: [{name: v, mountPath: /v, subPath: inner}]}]}}`)
		f.deployPod("web", fmt.Sprintf(accessManifest, "image: REGISTRY/app:1, command: [sleep, '600']", "web"))
		f.WaitForReady("host", hostHash)
		f.waitForMessage("unpulled", "missing:1")
		for _, name := range []pod.Name{"broken", "container"} {
			f.WaitForStatus(name, func(s pod.Status) bool { return len(s.Containers) > 0 && s.Containers[0].RestartCount > 0 })
		}

		f.assertExecOverrides()
		f.assertCopies()
		f.assertDebugContainers()
		f.assertDebugCleanup()
		status := testutil.MustGet(f.GetStatus("web"))
		testutil.AssertEqual(f.T, "restarts of the target", status.Containers[0].RestartCount, 0)
	})
}

// assertCommands runs each script on the host in order, with the function berth and the variable TOOLS, and asserts its output.
func (f fixture) assertCommands(scriptsAndOutputs ...string) {
	f.T.Helper()
	const prelude = `berth() { verb=$1; shift; %q "$verb" --state-dir=%q "$@"; }; TOOLS=--image=%s; set +e; (%s) 2>&1; true`
	for i := 0; i < len(scriptsAndOutputs); i += 2 {
		script := scriptsAndOutputs[i]
		output := f.runOnHost(fmt.Sprintf(prelude, f.CLIBinary, f.StateDir, f.Registry().Ref("box:1"), script))
		f.assertOutput(script, output, scriptsAndOutputs[i+1])
	}
}

func (f fixture) assertExecOverrides() {
	f.assertCommands(
		`B=2 berth exec -u app -w /data -e A=1 -e B web sh -c 'id -u; id -G; echo $HOME $PWD $A $B'`, "70 71 72 /home/app /data 1 2",
		`berth exec -u 5:6 web sh -c 'id -u; id -G'`, "5 6",
		`berth exec -u typo web true 2>&-; echo $?`, "125",
		`printf '#!/missing\n' >web/orphan; echo text >web/text; chmod +x web/*; berth exec web chmod -x /etc/origin
		 for c in typo /data/orphan /data/text /data /etc/origin; do
		 berth exec web $c 2>/dev/null; echo $?; done; berth exec -w /typo web true 2>/dev/null; echo $?`, "127 127 126 126 126 126",
		`berth exec -u 5:6 -w /usr -e A=1 host sh -c 'id -u; id -G; echo $PWD $A'`, "5 6 /usr 1",
		`for c in typo orphan /etc/passwd; do berth exec host $c 2>/dev/null; echo $?; done`, "127 127 126",
	)
}

func (f fixture) assertCopies() {
	f.assertCommands(
		`mkdir -p tree/sub; echo content >tree/sub/file; chmod 640 tree/sub/file; chown 5:6 tree/sub/file; touch -d @1000 tree/sub/file
		 berth cp tree web:/new; berth cp -a tree web:/temp; berth exec web stat -c '%a %u %Y' /new/sub/file /temp/tree/sub/file`,
		"640 0 1000 640 5 1000",
		`berth cp web:/temp/tree - | berth cp - web:data; cat web/tree/sub/file`, "content",
		`berth cp tree web:/readonly/new`, "~read-only file system",
		`echo replaced >hosts; berth cp hosts web:/etc/hostname; berth exec web cat /etc/hostname`, "replaced",
		// The container's links resolve in the container, although the host has these paths too.
		`mkdir private; echo host >private/file; ln -s $PWD/private web/link; berth exec web mkdir -p $PWD/private
		 berth cp tree/sub/file web:/data/link/file; berth cp web:/data/link/file copied; cat private/file copied`, "host content",

		`berth cp tree broken:/temp; berth cp broken:/temp/tree/sub/file - | tar xO; berth cp broken:/etc/origin - | tar xO`, "content app-image",
		`berth cp tree broken:/etc`, "~only its volumes are writable",
		`berth cp tree broken:/readonly`, "~read-only file system",
		`berth cp container:/report - | tar xO`, "preserved",
		`berth cp tree stopped:/v; berth stop stopped >/dev/null; berth cp stopped:/v/tree/sub/file - | tar xO`, "content",
		`berth cp unpulled:/data/file - | tar xO`, "stored",
		`berth cp unpulled:/temp .`, "~available only while pod unpulled runs",

		`berth cp host:orphan - | tar xO; berth cp host:. - | tar t`, "#!/missing ./ launch orphan",
		`mkdir -m 777 shared; ln -s $PWD/private shared/link; berth cp tree host:$PWD/shared; stat -c %u shared/tree`, "70",
		`berth cp tree host:$PWD/shared/link`, "~accessed as its user, 70",
	)
}

func (f fixture) assertDebugContainers() {
	const listNamespaces = `sh -c 'for n in net pid ipc uts; do readlink /proc/self/ns/$n; done'`
	f.assertCommands(
		`berth debug web $TOOLS -- `+listNamespaces+` >debug; berth exec web `+listNamespaces+` | cmp - debug; wc -l <debug`, "4",
		`echo input | berth debug web $TOOLS -- sh -c 'cat - /target/new/sub/file /temp/tree/sub/file; touch /readonly/x 2>&- || exit 7'
		 echo $?`,
		"input content content 7",
		`for c in typo /target/data; do berth debug web $TOOLS -- $c 2>/dev/null; echo $?; done`, "127 126",
		`berth debug broken $TOOLS -- cat /temp/tree/sub/file /target/etc/origin 2>/dev/null`, "content app-image",
		`berth debug unpulled $TOOLS -- cat /data/file 2>/dev/null`, "stored",
		`berth debug host $TOOLS -- ls /target`, "launch orphan",
	)
	const format = "stty rows 24 cols 80; %s debug --state-dir=%s web --image=%s -- stty size"
	line := fmt.Sprintf(format, f.CLIBinary, f.StateDir, f.Registry().Ref("box:1"))
	terminal := exec.Command("script", "-qec", line, os.DevNull)
	testutil.MustGet(terminal.StdinPipe()) // At the end of its input, script would send an end-of-file character.
	testutil.AssertContains(f.T, string(testutil.MustGet(terminal.CombinedOutput())), "24 80")
}

// assertDebugCleanup kills the command line of one session while the agent runs, and that of another while it does not.
func (f fixture) assertDebugCleanup() {
	startSession := func(marker string) (cmd *exec.Cmd, stdin io.Writer, stdout *bufio.Reader) {
		cmd = f.Command("debug", "web", "--image", f.Registry().Ref("box:1"), "--", "sh", "-c", "sleep $0$0 & echo started; cat; wait", marker)
		stdin = testutil.MustGet(cmd.StdinPipe())
		stdout = bufio.NewReader(testutil.MustGet(cmd.StdoutPipe()))
		f.RequireNoError(cmd.Start())
		testutil.AssertEqual(f.T, "first line", testutil.MustGet(stdout.ReadString('\n')), "started\n")
		f.WaitForProcesses("sleep "+marker+marker, 1)
		return cmd, stdin, stdout
	}
	orphaned, _, _ := startSession("701")
	survivor, stdin, stdout := startSession("702")
	f.KillAgent()
	f.RequireNoError(orphaned.Process.Kill())
	f.StartAgent()
	f.WaitForProcesses("sleep 701701", 0)
	testutil.MustGet(io.WriteString(stdin, "alive\n"))
	testutil.AssertEqual(f.T, "line after the agent's restart", testutil.MustGet(stdout.ReadString('\n')), "alive\n")
	f.RequireNoError(survivor.Process.Kill())
	f.WaitUntil(func() error {
		children := testutil.MustGet(testutil.MustGet(cgroup.Load(f.Layout().CgroupPath())).ListChildren())
		sessions := testutil.MustGet(os.ReadDir(filepath.Join(f.Layout().RunDir, "sessions")))
		if len(sessions) > 0 || strings.Contains(strings.Join(children, " "), "debug") || len(vm.FindProcesses("sleep 702702")) > 0 {
			return fmt.Errorf("a session remains: directories %v, cgroups %v", sessions, children)
		}
		return nil
	})
	_ = orphaned.Wait() // Both were killed.
	_ = survivor.Wait()
}
