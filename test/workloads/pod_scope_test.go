//go:build linux

package workloads

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/cgroup"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

const pauseCommandLine = supervisorapi.Subcommand + " pause"

// waitForRestarts waits until each container of a pod is running, and has restarted at least as often as restartCounts states.
func (f fixture) waitForRestarts(name pod.Name, restartCounts ...int) pod.Status {
	f.T.Helper()
	return f.WaitForStatus(name, func(s pod.Status) bool {
		return slices.EqualFunc(s.Containers, restartCounts, func(c pod.ContainerStatus, count int) bool {
			return c.Running && c.RestartCount >= count
		})
	})
}

func TestPod_SharedProcessNamespace(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.StartAgent()
		f.deployPod("p", `
kind: Pod
metadata: {annotations: {berth/deletion-grace: 0s, berth/min-ready: 0s, berth/rollback: "false"}}
spec:
  hostNetwork: true
  shareProcessNamespace: true
  containers:
  - {name: a, image: REGISTRY/box:1, command: [sleep, "600"]}
  - {name: b, image: REGISTRY/box:1, command: [tail, -f, /dev/null], securityContext: {capabilities: {add: [SYS_PTRACE]}}}
`)
		const readNamespace = "readlink /proc/self/ns/pid"
		namespace := f.ExecShell("p", readNamespace)
		const waitForReaping = `pid=$(sh -c 'true & echo $!'); while test -e /proc/$pid; do usleep 10000; done; echo reaped`
		f.assertInContainer("p", "b", expectedOutputs{
			readNamespace:                           namespace,
			"pidof sleep | wc -w; cat /proc/1/comm": "1 pause",
			waitForReaping:                          "reaped",
			// PID 1 gives no access to the host.
			"ls -A /proc/1/root/; ls -A /proc/1/root/../; wc -l </proc/1/mounts": "1",
			readProcStatus("Uid"):        "65535 65535 65535 65535",
			readProcStatus("CapPrm"):     "0000000000000000",
			readProcStatus("NoNewPrivs"): "1",
			"for fd in /proc/1/fd/*; do readlink $fd; done | grep /. | grep -v null":   "",
			"for signal in TERM INT QUIT ABRT SEGV BUS KILL; do kill -$signal 1; done": "",
		})

		// The namespace outlives the agent, the supervisor and each container.
		f.KillAgent()
		f.KillSupervisor()
		f.StartAgent()
		f.waitForRestarts("p", 0, 0)
		f.WaitUntil(func() error { return f.Command("exec", "p", "-c", "b", "--", "killall", "sleep").Run() })
		testutil.AssertEqual(f.T, "restarts of b", f.waitForRestarts("p", 1, 0).Containers[1].RestartCount, 0)
		f.RunBerth("exec", "p", "-c", "a", "--", "killall", "tail")
		f.waitForRestarts("p", 1, 1)
		f.assertInContainer("p", "a", expectedOutputs{readNamespace: namespace, "pidof tail | wc -w": "1"})

		// The death of PID 1 kills the containers, which restart in a new namespace.
		f.RequireNoError(syscall.Kill(f.WaitForProcesses(pauseCommandLine, 1)[0], syscall.SIGKILL))
		f.waitForRestarts("p", 2, 2)
		f.assertInContainer("p", "a", expectedOutputs{"pidof tail | wc -w": "1"})

		f.DeleteManifest("p")
		f.WaitForRemoval("p")
		f.WaitForCleanup()
		f.WaitForProcesses(pauseCommandLine, 0)
	})
}

func TestPod_ProcessLimitAndOOMScore(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.StartAgent()
		const container = "image: REGISTRY/box:1, command: IDLE"
		f.deployPod("neighbor", `{kind: Pod, spec: {hostNetwork: true, containers: [{name: a, `+container+`}]}}`)
		f.deployPod("p", `
kind: Pod
spec:
  hostNetwork: true
  containers:
  - {name: a, `+container+`, resources: {requests: {cpu: 100m}},
     readinessProbe: {exec: {command: [grep, -x, "999", /proc/self/oom_score_adj]}, timeoutSeconds: 60}}
  - name: b
    image: REGISTRY/box:1
    command: [sh, -c, 'trap "for i in \$(seq 100); do sleep 600 & done" USR1; trap exit TERM; echo up; sleep 600 & wait; wait']
    restartPolicy: Never
`)
		f.assertInContainer("p", "a", expectedOutputs{"cat /proc/1/oom_score_adj /proc/self/oom_score_adj": "999 999"})

		pidsDir := filepath.Join("/sys/fs/cgroup", supervisorapi.GetRunCgroupPath(f.Layout(), pod.RunID{Pod: "p", RunNumber: 1}))
		if !cgroup.IsUnified() {
			pidsDir = strings.Replace(pidsDir, "/cgroup/", "/cgroup/pids/", 1)
		}
		limit := cgroup.ComputePIDLimit()
		testutil.AssertEqual(f.T, "the limit is above 1000", limit > 1000, true)
		f.assertOnHost(expectedOutputs{"cat " + pidsDir + "/pids.max": fmt.Sprint(limit)})

		// A lower limit shows the effect without thousands of processes.
		f.WaitForLog("up", "p", "-c", "b")
		f.runOnHost("echo 60 >" + pidsDir + "/pids.max")
		f.TryBerth("exec", "p", "-c", "b", "--", "kill", "-USR1", "1")
		f.WaitForLog("can't fork", "p", "-c", "b")
		f.assertInContainer("neighbor", "a", expectedOutputs{"echo forked | cat": "forked"})
	})
}

func TestPod_TerminationMessageStaysOnTheVM(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		f.serveSecrets(map[string]http.Handler{}, map[string]string{"db": `{"password": "swordfish"}`})
		f.StartAgent()
		f.declarePod("job", `
kind: Pod
spec:
  hostNetwork: true
  restartPolicy: Never
  containers:
  - name: c
    image: REGISTRY/box:1
    command: [sh, -c, 'printf "%s-%s $PASSWORD\033[2J\nsecond line" private text >/dev/termination-log; exit 3']
    env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}]
`)
		f.WaitForStatus("job", func(s pod.Status) bool { return s.Phase == pod.PhaseFailed })
		const expected = `~Termination: c: private-text [secret]\x1b[2J second line`
		f.assertOutput("status", f.RunBerth("status", "job"), expected)

		var attribute string
		f.WaitForCondition("the exit code in the guest attribute", func() bool {
			attribute, _ = f.Metadata.GetGuestAttribute("berth/status")
			return strings.Contains(attribute, `"exitCode":3`)
		})
		published := attribute + f.RunBerth("events", "--json") + f.AgentLog() + f.SupervisorLog() + f.searchStateDir("private-text")
		if strings.Contains(published, "private-text") {
			f.T.Errorf("the termination message is published or stored: %s", published)
		}

		f.KillAgent()
		f.StartAgent()
		status := f.WaitForStatus("job", func(s pod.Status) bool { return s.Phase == pod.PhaseFailed })
		f.assertOutput("status after a restart of the agent", vm.ToJSON(status), "~private-text")
	})
}
