//go:build linux

package e2e

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/internal/state/eventlog"
	"berth/internal/state/layout"
	"berth/test/testutil"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// deployCheckedImage deploys a pod without probes, whose image has healthCheck.
func deployCheckedImage(v *vm.VM, version string, healthCheck v1.HealthConfig) pod.Hash {
	image, _ := v.PushAppImage("checked:"+version, registry.Busybox{Config: v1.Config{Healthcheck: &healthCheck}})
	return v.SetManifest("web", fmt.Sprintf(`kind: Pod
metadata: {annotations: {berth/min-ready: 2s, berth/ready-deadline: 8s}}
spec: {containers: [{name: app, image: %q, command: [/app, -body=%s], ports: [{containerPort: 8080, hostPort: 8080}]}]}
`, image, version))
}

func TestHealthCheck_GatesOnlyAfterPreviousRevisionPassed(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		failing := v1.HealthConfig{Test: []string{"CMD", "false"}, Interval: time.Second, Retries: 1}
		v.StartAgent()

		// No revision has passed, so a failing check is a warning, both in a first deploy and in an update.
		for _, version := range []string{"first", "second"} {
			v.WaitForUpdate("web", deployCheckedImage(v, version, failing), pod.UpdateCurrent)
			status := v.WaitForStatus("web", func(status pod.Status) bool {
				return strings.Contains(strings.Join(status.Warnings, "\n"), "HEALTHCHECK: run false")
			})
			testutil.AssertEqual(t, "ready", status.Ready, true)
			testutil.AssertEqual(t, "restart count", status.Containers[0].RestartCount, 0)
		}

		// This check has the default interval of 30 s, and has passed before the next update.
		good := deployCheckedImage(v, "good", v1.HealthConfig{Test: []string{"CMD-SHELL", "wget -qO- http://127.0.0.1:8080/healthz || exit 1"}})
		v.WaitForUpdate("web", good, pod.UpdateCurrent)
		v.WaitForStatus("web", func(status pod.Status) bool { return status.Strategy != nil && status.Strategy.Overlap })
		pid := requireSingleProcess(t, "-body=good")

		status := v.WaitForUpdate("web", deployCheckedImage(v, "bad", failing), pod.UpdateRolledBack)
		v.AssertReason(status, pod.ReasonReadyDeadlineExceeded, "HEALTHCHECK")
		v.WaitForResponse(":8080/", "good")
		testutil.AssertEqual(t, "process of the good revision", requireSingleProcess(t, "-body=good"), pid)

		v.WaitForUpdate("web", deployCheckedImage(v, "unchecked", v1.HealthConfig{Test: []string{"NONE"}}), pod.UpdateCurrent)
		v.WaitForResponse(":8080/", "unchecked")
	})
}

func TestConnections_DelayProofOnHostNetwork(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		deployServer := func(port int) pod.Hash {
			server := vm.ServerPod{Port: port, Annotations: "berth/update: overlap, berth/min-ready: 3s"}
			revision := v.SetManifest("web", v.ServerManifest(server))
			v.WaitForUpdate("web", revision, pod.UpdateCurrent)
			v.WaitForProcesses("-listen=:", 1)
			return revision
		}
		getProofDelay := func(revision pod.Hash) time.Duration {
			var readyAt, provenAt time.Time
			v.WaitForCondition("the Proven event", func() bool {
				events := testutil.MustGet(eventlog.List(layout.EventsDir(v.Layout().StateDir), eventlog.Filter{Pod: "web"}))
				for _, event := range slices.DeleteFunc(events, func(event pod.Event) bool { return event.RevisionHash != revision }) {
					if event.Kind == pod.EventReady {
						readyAt = event.Time
					}
					if event.Kind == pod.EventProven {
						provenAt = event.Time
					}
				}
				return !provenAt.IsZero()
			})
			return provenAt.Sub(readyAt)
		}
		v.StartAgent()
		deployServer(8080)
		if delay := getProofDelay(deployServer(8081)); delay > 5500*time.Millisecond {
			t.Errorf("without connections: expected the proof after one min-ready of 3s, got %v", delay)
		}

		conn := testutil.MustGet(net.Dial("tcp", "127.0.0.1:8081"))
		defer conn.Close()
		testutil.MustGet(fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: web\r\n\r\n"))
		if delay := getProofDelay(deployServer(8082)); delay < 5500*time.Millisecond {
			t.Errorf("with a kept-alive connection: expected the proof after twice the min-ready of 3s, got %v", delay)
		}
	})
}

func TestPause_NeitherFailsProbeNorProvesRevision(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		// The command takes longer than the period, so an attempt is always in flight.
		const probe = "livenessProbe: {exec: {command: [sleep, '1.1']}, periodSeconds: 1, timeoutSeconds: 4, failureThreshold: 1}"
		revision := v.SetManifest("web", v.ServerManifest(vm.ServerPod{Container: probe, Annotations: "berth/min-ready: 4s"}))
		v.WaitForReady("web", revision)
		v.WaitForProcesses("sleep 1.1", 1)
		v.RequireNoError(syscall.Kill(v.AgentPID(), syscall.SIGSTOP))
		time.Sleep(5 * time.Second) // longer than the probe's timeout
		v.RequireNoError(syscall.Kill(v.AgentPID(), syscall.SIGCONT))
		resumedAt := time.Now()

		status := v.WaitForUpdate("web", revision, pod.UpdateCurrent)
		testutil.AssertEqual(t, "restart count", status.Containers[0].RestartCount, 0)
		if elapsed := time.Since(resumedAt); elapsed < 3*time.Second {
			t.Errorf("expected a full min-ready of 4s after the pause, got the proof after %v", elapsed)
		}
	})
}
