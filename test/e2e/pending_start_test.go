//go:build linux

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

// recreatePod is a server on port 8080 whose hostPath volume makes each update stop the old run first. It appends its start and
// its preStop to the file "journal". preStop blocks until the file "release" exists, and /healthz fails for readyAfter.
type recreatePod struct {
	hostNetwork bool
	body        string
	readyAfter  string
}

func (p recreatePod) buildManifest(v *vm.VM) string {
	start := fmt.Sprintf("echo start %s >>/host/journal; exec /app -body=%[1]s -ready-after=%s", p.body, cmp.Or(p.readyAfter, "0s"))
	preStop := fmt.Sprintf("echo preStop %s >>/host/journal; until [ -e /host/release ]; do usleep 20000; done", p.body)
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: web, annotations: {berth/min-ready: 1s, berth/deletion-grace: 0s}}
spec:
  hostNetwork: %v
  terminationGracePeriodSeconds: 600
  volumes: [{name: host, hostPath: {path: %q}}]
  containers:
  - name: app
    image: %q
    command: [sh, -c, %q]
    ports: [{containerPort: 8080, hostPort: 8080}]
    volumeMounts: [{name: host, mountPath: /host}]
    readinessProbe: {httpGet: {path: /healthz, port: 8080}, timeoutSeconds: 10}
    lifecycle: {preStop: {exec: {command: [sh, -c, %q]}}}
`, p.hostNetwork, v.Dir, v.DefaultImage(), start, preStop)
}

func readJournal(v *vm.VM) string {
	text, _ := os.ReadFile(filepath.Join(v.Dir, "journal")) // missing until the first start
	return strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", ", ")
}

func releasePreStop(v *vm.VM) {
	v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, "release"), nil, 0o644))
}

// beginRecreateUpdate deploys the body "one", applies next, and returns its hash once the old run is in its preStop handler.
func beginRecreateUpdate(v *vm.VM, next recreatePod) pod.Hash {
	v.StartAgent()
	v.WaitForUpdate("web", v.SetManifest("web", recreatePod{hostNetwork: next.hostNetwork, body: "one"}.buildManifest(v)), pod.UpdateCurrent)
	revision := v.SetManifest("web", next.buildManifest(v))
	v.WaitForCondition("preStop", func() bool { return strings.Contains(readJournal(v), "preStop one") })
	return revision
}

// listStoredRuns returns the statuses that the supervisor has stored.
func listStoredRuns(v *vm.VM) (runs []supervisorapi.RunStatus) {
	for _, path := range testutil.MustGet(filepath.Glob(filepath.Join(v.Layout().SupervisorDir(), "runs", "*", "*", "status.json"))) {
		if status, err := fsutil.ReadJSON[supervisorapi.RunStatus](path); err == nil {
			runs = append(runs, status)
		}
	}
	return runs
}

func TestPendingStart_AgentKilledDuringPreStop(t *testing.T) {
	for name, hostNetwork := range map[string]bool{"host network": true, "published port": false} {
		t.Run(name, func(t *testing.T) {
			vm.Run(t, func(v *vm.VM) {
				revision := beginRecreateUpdate(v, recreatePod{hostNetwork: hostNetwork, body: "two"})
				v.KillAgent()
				v.WaitForResponse(":8080/", "one")
				testutil.AssertEqual(t, "journal", readJournal(v), "start one, preStop one")
				releasePreStop(v)
				v.WaitForResponse(":8080/", "two")

				v.StartAgent()
				status := v.WaitForUpdate("web", revision, pod.UpdateCurrent)
				testutil.AssertEqual(t, "restarts", status.Containers[0].RestartCount, 0)
				testutil.AssertEqual(t, "journal", readJournal(v), "start one, preStop one, start two")
				v.DeleteManifest("web")
				v.WaitForCleanup()
			})
		})
	}
}

func TestPendingStart_AgentKilledBeforeRouting(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		revision := beginRecreateUpdate(v, recreatePod{body: "two", readyAfter: "1h"})
		releasePreStop(v)
		v.WaitForCondition("the start", func() bool { return strings.Contains(readJournal(v), "start two") })
		v.KillAgent()
		v.WaitForResponse(":8080/", "two")

		// The next agent keeps the route, although its probe has not passed.
		v.StartAgent()
		v.WaitForStatus("web", func(s pod.Status) bool { return s.RevisionHash == revision && strings.Contains(s.Message, "503") })
		body, err := vm.HTTPGet(":8080/")
		v.RequireNoError(err)
		testutil.AssertContains(t, body, "two")
	})
}

func TestPendingStart_WithdrawnByStop(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		beginRecreateUpdate(v, recreatePod{body: "two"})
		stop := v.Command("stop", "web") // blocks until the old run has exited
		v.RequireNoError(stop.Start())
		defer stop.Wait() //nolint:errcheck // fails when the agent is killed
		v.WaitForCondition("the stop request", func() bool { return strings.Contains(v.RunBerth("events", "web"), string(pod.EventStopped)) })
		v.KillAgent()
		releasePreStop(v)
		v.WaitForCondition("no run to be alive or pending", func() bool {
			return !slices.ContainsFunc(listStoredRuns(v), func(run supervisorapi.RunStatus) bool { return run.PendingStart || run.Phase.IsAlive() })
		})
		testutil.AssertEqual(t, "journal", readJournal(v), "start one, preStop one")
	})
}

func TestPendingStart_AgentWaitsForStarter(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		revision := beginRecreateUpdate(v, recreatePod{body: "two"})
		v.KillAgent()
		// The test holds the locks as a slow starter would.
		startupLock, stateLock := flock.New(v.Layout().StartupLockFile()), flock.New(filepath.Join(v.StateDir, "lock"))
		v.RequireNoError(errors.Join(startupLock.Lock(), stateLock.Lock()))
		v.SpawnAgent()
		releasePreStop(v)
		v.WaitForCondition("two runs of the starter", func() bool { return strings.Count(v.SupervisorLog(), "running the starter") >= 2 })
		v.RequireNoError(errors.Join(stateLock.Close(), startupLock.Close()))
		v.WaitForUpdate("web", revision, pod.UpdateCurrent)
		testutil.AssertEqual(t, "journal", readJournal(v), "start one, preStop one, start two")
	})
}
