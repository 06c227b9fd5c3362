//go:build linux

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

const (
	healthEndpointConfig = "[network]\nhealth_address = 127.0.0.1:8099\n"
	healthEndpointURL    = ":8099/healthz"
)

func stopSupervisors(v *vm.VM) {
	for _, pid := range v.FindSupervisors() {
		_ = syscall.Kill(pid, syscall.SIGSTOP) // the process may have exited
	}
}

func checkHealthEndpointFails() error {
	if body, _ := vm.HTTPGet(healthEndpointURL); !strings.Contains(body, "Service Unavailable") {
		return errors.New("expected status 503 from the health endpoint, got " + body)
	}
	return nil
}

func TestHungSupervisor_IsReportedAndReplaced(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Config = healthEndpointConfig
		v.StartAgent()
		web := v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "web"}))
		probed := v.SetManifest("probed", v.ServerManifest(vm.ServerPod{
			ResponseBody: "probed", Port: 8081, Container: `livenessProbe: {exec: {command: ["true"]}, periodSeconds: 1, timeoutSeconds: 2}`,
		}))
		v.WaitForReady("web", web)
		v.WaitForReady("probed", probed)
		v.WaitForResponse(healthEndpointURL, "OK")
		probedPIDs := vm.FindProcesses("-body=probed")

		stopSupervisors(v)
		v.CrashApp(3)
		// On a slow machine the replacement can overtake a check, so each attempt stops the current supervisor.
		v.WaitUntil(func() error {
			stopSupervisors(v)
			return checkHealthEndpointFails()
		})
		v.WaitForCondition("berth doctor to fail", func() bool {
			stopSupervisors(v)
			output, code := v.TryBerth("doctor")
			return code != 0 && strings.Contains(output, "the supervisor does not respond")
		})

		v.WaitForResponse(":8080/", "web")
		v.WaitForResponse(healthEndpointURL, "OK")
		v.WaitForCondition("the event", func() bool { return len(v.ListEvents("probed", pod.EventRepaired)) > 0 })
		testutil.AssertDeepEqual(t, vm.FindProcesses("-body=probed"), probedPIDs)
		v.WaitForProcesses("-body=web", 1)
	})
}

func TestHungSupervisor_NewAgentReplacesIt(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		web := v.SetManifest("web", v.ServerManifest(vm.ServerPod{ResponseBody: "web"}))
		v.WaitForReady("web", web)
		v.WaitForReady("job", v.SetManifest("job", v.JobManifest("until [ -e /host/gate ]; do usleep 50000; done; exit 7")))
		webPIDs := vm.FindProcesses("-body=web")
		hungPID := v.FindSupervisors()[0]
		v.KillAgent()
		stopSupervisors(v)
		v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, "gate"), nil, 0o600))
		v.WaitForProcesses("/host/gate", 0)
		v.StartAgent()
		v.WaitForCondition("the replacement", func() bool { return !slices.Contains(v.FindSupervisors(), hungPID) })
		v.WaitForReady("web", web)
		v.WaitForCondition("the event", func() bool { return len(v.ListEvents("web", pod.EventRepaired)) > 0 })
		testutil.AssertDeepEqual(t, vm.FindProcesses("-body=web"), webPIDs)
		job := v.WaitForStatus("job", func(status pod.Status) bool { return status.Phase == pod.PhaseFailed })
		testutil.AssertEqual(t, "exit code of the job", *job.Containers[0].ExitCode, 7)
	})
}

func TestSupervisor_RestartsContainerOnUnwritableDisk(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		scratchDir := v.Layout().ScratchDir()
		testutil.RunShell(t, "", `mkdir -p $1; mount -t tmpfs -o size=8m,nr_inodes=256 scratch $1`, scratchDir)
		v.StartAgent()
		v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{
			ResponseBody: "web", Container: "volumeMounts: [{name: data, mountPath: /data}]", Spec: "volumes: [{name: data, emptyDir: {}}]",
		})))
		v.ExecShell("web", "echo kept >/data/file")
		for _, script := range []string{
			"mount -o remount,bind,ro $1",
			"mount -o remount,bind,rw $1; i=0; while true >$1/filler$i; do i=$((i+1)); done 2>/dev/null",
		} {
			testutil.RunShell(t, "", script, scratchDir)
			v.CrashApp(1)
			v.WaitForResponse(":8080/", "web")
			v.WaitForCondition("the emptyDir and a writable layer", func() bool {
				output, _ := v.TryBerth("exec", "web", "--", "sh", "-c", "cp /data/file /copy && cat /copy")
				return output == "kept"
			})
			v.WaitForLog("the writable layer is in memory", "web")
		}
	})
}
