package supervisorapi

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/test/testutil"
)

// The files in testdata pin format version 1, which running supervisors store and send. Never edit them.

// assertWireFormat checks that the file testdata/name decodes to expected, and that expected encodes to that file.
func assertWireFormat[T any](t *testing.T, name string, expected T) {
	t.Helper()
	golden, err := os.ReadFile(filepath.Join("testdata", name))
	testutil.RequireNoError(t, err)
	encoded, err := json.Marshal(expected)
	testutil.RequireNoError(t, err)

	var decoded T
	decoder := json.NewDecoder(bytes.NewReader(golden))
	decoder.DisallowUnknownFields()
	testutil.RequireNoError(t, decoder.Decode(&decoded))
	if !reflect.DeepEqual(decoded, expected) {
		t.Errorf("decode %s: expected %+v, got %+v", name, expected, decoded)
	}
	var expectedTree, actualTree any
	testutil.RequireNoError(t, json.Unmarshal(golden, &expectedTree), json.Unmarshal(encoded, &actualTree))
	if !reflect.DeepEqual(actualTree, expectedTree) {
		t.Errorf("encode %s: expected %s, got %s", name, golden, encoded)
	}
}

func newTimestamp(second int) time.Time { return time.Date(2026, 1, 2, 3, 4, second, 500, time.UTC) }

func newCommand(program string) process.Command {
	return process.Command{
		Argv: []string{program, "--flag"}, Env: []string{"KEY=value"}, Dir: "/work",
		User: &process.User{UID: 1, GID: 2, Groups: []uint32{3}}, NoNewPrivileges: true,
	}
}

func TestWireFormat_RunSpec(t *testing.T) {
	assertWireFormat(t, "spec.json", RunSpec{
		RunID: pod.RunID{Pod: "web", RunNumber: 7}, StopGracePeriod: 30 * time.Second, MaxRuntime: time.Hour, KeepRunningWithoutMain: true,
		PodAddress: "10.0.0.2", MaxLogBytes: 1 << 20, SecretsFile: "/run/secrets/web.7",
		LogCommands: map[string]process.Command{"app": newCommand("/bin/logger")},
		Tasks: []TaskSpec{
			{
				Name: "app.launch", Container: "app", Kind: KindMain, TTY: true, Stdin: true,
				Image: &ImageTask{
					Runtime: OCIRuntime{Path: "/usr/bin/crun"}, ConfigPath: "/run/web.json", Rootfs: Rootfs{Layers: []string{"/layers/a", "/layers/b"}},
					ScratchDir: "/scratch/web", PreserveWritableLayer: true,
					SubPathMounts: []SubPathMount{{VolumePath: "/data", SubPath: "logs", Target: "/pins/0"}},
				},
				Process: &ProcessTask{
					Command:   newCommand("/bin/app"),
					Resources: pod.Resources{CPURequest: 100, CPULimit: 200, MemoryRequest: 300, MemoryLimit: 400},
				},
				RestartPolicy: pod.RestartAlways, MaxRestarts: new(3), AtMostOnce: true, WaitForStartupProbe: true, IgnorePostStartFailure: true,
				PostStart: &pod.Action{Exec: []string{"/bin/warm"}, Sleep: time.Second},
				PreStop: &pod.Action{
					HTTP: &pod.HTTPAction{
						TLS: true, Host: "localhost", Port: 443, Path: "/quit", StatusCheck: true,
						Headers: []pod.Header{{Name: "Accept", Value: "text/plain"}},
					},
					TCP:  &pod.TCPAction{Host: "localhost", Port: 80},
					GRPC: &pod.GRPCAction{Port: 9000, Service: "health"},
				},
				StopSignal: "SIGQUIT", StopGracePeriod: new(5 * time.Second),
				TransferPolicy: &TransferPolicy{Key: "app/launch", Revision: "r2", RejectTransfer: true, Digest: "sha256:aa"},
				ExitHook:       &ExitHook{Command: newCommand("/bin/finish"), Timeout: time.Minute},
			},
			{Name: "init", Container: "init", Kind: KindInit, RestartPolicy: pod.RestartOnFailure},
			{Name: "proxy", Container: "proxy", Kind: KindSidecar, RestartPolicy: pod.RestartAlways},
			{Name: "app.enable", Container: "app", Kind: KindScript, RestartPolicy: pod.RestartNever},
			{Name: "app.disable", Container: "app", Kind: KindStopScript, RestartPolicy: pod.RestartNever},
		},
	})
}

func TestWireFormat_RunStatus(t *testing.T) {
	assertWireFormat(t, "status.json", RunStatus{
		RunID: pod.RunID{Pod: "web", RunNumber: 7}, Phase: pod.RunStopping,
		StartedAt: newTimestamp(1), StopDeadline: newTimestamp(2), DeadlineExceeded: true,
		Tasks: []TaskStatus{{
			Name: "app.launch", Container: "app", Kind: KindMain, Scheduled: true, Phase: TaskRunning,
			Attempt: 2, AttemptID: "web.7+app.launch+2", ProcessID: process.ID{PID: 42, StartTime: 4242}, StartedAt: newTimestamp(3),
			TransferredDigest: "sha256:aa", PostStartDone: true, StartupProbePassed: true, ConsecutiveFailures: 2, RetryAt: newTimestamp(4),
			Termination: &Termination{Deadline: newTimestamp(5), Reason: ReasonUnhealthy, Cause: "liveness", SignalSent: true},
			LastExit: &Exit{
				Attempt: 1, StartedAt: newTimestamp(6), FinishedAt: newTimestamp(7),
				Code: 137, Reason: ReasonOOMKilled, Cause: "oom",
			},
			FirstFailure: &Exit{FinishedAt: newTimestamp(8), Code: 128, Reason: ReasonStartError, Cause: "no such file"},
		}},
	})
}

func TestWireFormat_Enums(t *testing.T) {
	assertWireFormat(t, "run_phases.json", map[string]pod.RunPhase{
		"provisioning": pod.RunProvisioning, "created": pod.RunCreated, "started": pod.RunStarted,
		"stopping": pod.RunStopping, "stopped": pod.RunStopped, "finished": pod.RunFinished,
	})
	assertWireFormat(t, "task_phases.json", []TaskPhase{
		TaskIdle, TaskCreating, TaskCreated, TaskStarting, TaskRunning, TaskBackoff, TaskDone,
	})
	assertWireFormat(t, "exit_reasons.json", []ExitReason{
		ReasonCompleted, ReasonError, ReasonOOMKilled, ReasonStartError, ReasonSetupError,
		ReasonPostStartFailed, ReasonUnhealthy, ReasonStopped, ReasonExitCodeLost,
	})
}

func TestWireFormat_Requests(t *testing.T) {
	runID := pod.RunID{Pod: "web", RunNumber: 7}
	const attemptID = "web.7+app+0"
	assertWireFormat(t, "requests.json", []Request{
		{ID: 1, Method: MethodCreateRun, Spec: &RunSpec{RunID: runID, Tasks: []TaskSpec{}}},
		{ID: 2, Method: MethodStartRun, RunID: runID},
		{ID: 3, Method: MethodStopRun, RunID: runID},
		{ID: 4, Method: MethodRemoveRun, RunID: runID},
		{ID: 5, Method: MethodMarkStartupPassed, RunID: runID, AttemptID: attemptID},
		{ID: 6, Method: MethodTerminateUnhealthy, RunID: runID, AttemptID: attemptID, Cause: "liveness"},
		{ID: 7, Method: MethodExec, RunID: runID, AttemptID: attemptID, Argv: []string{"true"}, Timeout: time.Second},
		{ID: 8, Method: MethodBuildExecCommand, RunID: runID, AttemptID: attemptID, Argv: []string{"sh"}, TTY: true},
		{ID: 9, Method: MethodRemoveOrphans},
		{Method: MethodUpgrade, BinaryPath: "/usr/bin/core_plugin"},
	})
}

func TestWireFormat_Messages(t *testing.T) {
	runID := pod.RunID{Pod: "web", RunNumber: 7}
	assertWireFormat(t, "messages.json", []Message{
		{BuildID: "2049 1234", Runs: []RunStatus{{RunID: runID, Phase: pod.RunCreated, Tasks: []TaskStatus{}}}},
		{RemovedRuns: []pod.RunID{runID}},
		{Responses: []Response{{RequestID: 1}, {RequestID: 2, Error: "failed"}, {RequestID: 3, Command: new(newCommand("/bin/sh"))}}},
	})
}
