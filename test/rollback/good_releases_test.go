//go:build linux

package rollback

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"berth/internal/pod"
	"berth/test/testutil/lan"
	"berth/test/testutil/vm"
)

const (
	// A fault of the host lasts for faultDuration, so the release would miss its ready deadline if that time counted.
	readyDeadlineAnnotation = "berth/ready-deadline: 10s"
	faultDuration           = 11 * time.Second

	databaseAddress = lan.HostIP + ":5432"
	databaseFlag    = "-dependency=http://" + databaseAddress + "/healthz"

	stateDiskBytes = 64 << 20
)

// listGoodCases returns the updates that must end Current.
func listGoodCases() []releaseCase {
	recreate := []string{recreateMode}
	return []releaseCase{
		{name: "default settings", runUpdate: expectProof(release{minReady: defaultMinReady})},
		{name: "slow starter", runUpdate: expectProof(release{flags: []string{"-start-delay=3s", "-ready-after=3s"}})},
		{name: "database down for 1s", runUpdate: expectProofAfterBriefOutage(release{flags: []string{databaseFlag}})},
		{
			name: "database down for 1s in recreate mode", mayFailRequests: true,
			runUpdate: expectProofAfterBriefOutage(release{flags: []string{databaseFlag}, annotations: recreate}),
		},
		{
			name: "database down for 1s in a slow recreate", mayFailRequests: true,
			runUpdate: expectProofAfterBriefOutage(release{flags: []string{databaseFlag, "-start-delay=2.5s"}, annotations: recreate}),
		},
		newLongOutageCase(),
		{name: "agent killed during the trial", runUpdate: updateWithAgentKills},
		{name: "agent paused during the trial", runUpdate: updateWithPausedAgent},
		{name: "supervisor stalled", runUpdate: updateWithStalledSupervisor},
		{name: "state disk full", prepare: mountStateDisk, runUpdate: updateWithFullDisk},
		{name: "rapid successive edits", runUpdate: updateWithRapidEdits},
	}
}

// waitForProof waits until revision is Current. No revision may have been rolled back or reported as failed.
func (f fixture) waitForProof(revision pod.Hash) pod.Status {
	f.T.Helper()
	status := f.waitForOutcome(revision, pod.UpdateCurrent)
	f.AssertNoEvents(podName, pod.EventRolledBack, pod.EventFailed)
	return status
}

func expectProof(good release) func(f fixture) pod.Status {
	return func(f fixture) pod.Status { return f.waitForProof(f.applyRelease(good)) }
}

// startDatabase serves at databaseAddress until the test ends. It fails each request for which isDown returns true.
func (f fixture) startDatabase(isDown func() bool) {
	f.T.Helper()
	listener, err := net.Listen("tcp", databaseAddress)
	f.RequireNoError(err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if isDown() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})}
	go func() { _ = server.Serve(listener) }() // it returns ErrServerClosed
	f.T.Cleanup(func() { f.RequireNoError(server.Close()) })
}

// expectProofAfterBriefOutage returns an update whose database is down for one second from the release's first connection.
func expectProofAfterBriefOutage(good release) func(f fixture) pod.Status {
	return func(f fixture) pod.Status {
		getOutageEnd := sync.OnceValue(func() time.Time { return time.Now().Add(time.Second) })
		f.startDatabase(func() bool { return time.Now().Before(getOutageEnd()) })
		status := f.waitForProof(f.applyRelease(good))
		if status.Containers[0].RestartCount == 0 {
			f.T.Error("the outage caused no restart")
		}
		return status
	}
}

// newLongOutageCase returns a recreate update whose database stays down until the rollback target has failed too.
func newLongOutageCase() releaseCase {
	var isDown atomic.Bool
	return releaseCase{
		name: "database down for both releases", mayFailRequests: true,
		prepare: func(f fixture) { f.startDatabase(isDown.Load) },
		deployOld: func(f fixture) {
			f.deployRelease(release{body: oldBody, minReady: "0s", flags: []string{databaseFlag}})
		},
		runUpdate: func(f fixture) pod.Status {
			isDown.Store(true)
			revision := f.applyRelease(release{flags: []string{databaseFlag}, annotations: []string{recreateMode}})
			f.WaitForStatus(podName, func(status pod.Status) bool { return status.Reason == pod.ReasonRollbackTargetFailed })
			isDown.Store(false)
			return f.waitForOutcome(revision, pod.UpdateCurrent)
		},
	}
}

// updateWithAgentKills kills the agent before the release is ready, after the switch, and after the old run has stopped.
func updateWithAgentKills(f fixture) pod.Status {
	revision := f.applyRelease(release{setupScript: waitForGateScript, minReady: "3s"})
	f.waitForLaunch(revision)
	f.KillAgent()
	f.openGate()
	f.StartAgent()
	f.WaitForResponse(podURL, newBody)
	f.KillAgent()
	f.StartAgent()
	f.WaitForProcesses("-body="+oldBody, 0)
	f.KillAgent()
	f.StartAgent()
	return f.waitForProof(revision)
}

// pauseProcess stops the process pid for faultDuration.
func (f fixture) pauseProcess(pid int) {
	f.T.Helper()
	f.RequireNoError(syscall.Kill(pid, syscall.SIGSTOP))
	time.Sleep(faultDuration)
	_ = syscall.Kill(pid, syscall.SIGCONT) // the agent may have replaced a stopped supervisor by now
}

// updateWithPausedAgent pauses the agent before the release is ready. It becomes ready only after the agent has resumed.
func updateWithPausedAgent(f fixture) pod.Status {
	revision := f.applyRelease(release{setupScript: waitForGateScript, annotations: []string{readyDeadlineAnnotation}})
	f.waitForLaunch(revision)
	f.pauseProcess(f.AgentPID())
	f.RunBerth("status")
	f.openGate()
	return f.waitForProof(revision)
}

// updateWithStalledSupervisor uses exec probes, which cannot run while the supervisor is stalled.
func updateWithStalledSupervisor(f fixture) pod.Status {
	var supervisorPIDs []int
	f.WaitForCondition("a supervisor without a forked child", func() bool {
		supervisorPIDs = f.FindSupervisors()
		return len(supervisorPIDs) == 1
	})
	revision := f.applyRelease(release{setupScript: waitForGateScript, annotations: []string{readyDeadlineAnnotation}, probes: []string{
		`readinessProbe: {exec: {command: [wget, -qO-, "http://127.0.0.1:8080/healthz"]}, periodSeconds: 1, timeoutSeconds: 3}`,
		`livenessProbe: {exec: {command: ["true"]}, periodSeconds: 1, timeoutSeconds: 3, failureThreshold: 3}`,
	}})
	f.waitForLaunch(revision)
	f.pauseProcess(supervisorPIDs[0])
	f.openGate()
	status := f.waitForProof(revision)
	f.AssertNoEvents(podName, pod.EventCrashed)
	return status
}

func mountStateDisk(f fixture) {
	f.RequireNoError(os.Mkdir(f.StateDir, 0o711))
	f.RequireNoError(syscall.Mount("tmpfs", f.StateDir, "tmpfs", 0, fmt.Sprint("size=", stateDiskBytes)))
	f.T.Cleanup(func() { _ = syscall.Unmount(f.StateDir, syscall.MNT_DETACH) }) // the mount also ends with the sandbox
}

// updateWithFullDisk deploys a release that exits for as long as it cannot write to its writable layer.
func updateWithFullDisk(f fixture) pod.Status {
	revision := f.applyRelease(release{
		setupScript: waitForGateScript + " && cp /bin/busybox /tmp/cache", annotations: []string{readyDeadlineAnnotation},
	})
	f.waitForLaunch(revision)
	fillerPath := filepath.Join(f.StateDir, "filler")
	if err := os.WriteFile(fillerPath, make([]byte, stateDiskBytes), 0o600); !errors.Is(err, syscall.ENOSPC) {
		f.T.Fatalf("write %d bytes to %s: got error %v, expected ENOSPC", stateDiskBytes, fillerPath, err)
	}
	f.openGate()
	f.WaitForProcesses("-body="+newBody, 0)
	time.Sleep(faultDuration)
	if body, err := vm.HTTPGet(podURL); err != nil || body != oldBody {
		f.T.Errorf("while the disk is full: got response %q and error %v, expected %q", body, err, oldBody)
	}
	f.RequireNoError(os.Remove(fillerPath))
	return f.waitForProof(revision)
}

// updateWithRapidEdits replaces each manifest before its proof: at once, after its launch, or once it has taken the traffic.
func updateWithRapidEdits(f fixture) pod.Status {
	for round := range 3 {
		f.applyRelease(release{body: fmt.Sprint("skipped-", round)})
		f.waitForLaunch(f.applyRelease(release{body: fmt.Sprint("unready-", round), flags: []string{"-ready-after=1h"}}))
		body := fmt.Sprint("ready-", round)
		f.applyRelease(release{body: body})
		f.WaitForResponse(podURL, body)
	}
	return f.waitForProof(f.applyRelease(release{}))
}
