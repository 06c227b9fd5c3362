package control

import (
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/test/testutil"
)

// assertGoldenJSON checks that the file at path decodes to expected, and that expected encodes to the same bytes.
func assertGoldenJSON[T any](t *testing.T, path string, expected T) {
	t.Helper()
	golden, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var decoded T
	if err := json.Unmarshal(golden, &decoded); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(expected, decoded); diff != "" {
		t.Errorf("decode %s (-expected +got):\n%s", path, diff)
	}
	encoded, err := json.MarshalIndent(expected, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(golden), string(encoded)+"\n"); diff != "" {
		t.Errorf("encode %s (-expected +got):\n%s", path, diff)
	}
}

func TestGolden_Request(t *testing.T) {
	assertGoldenJSON(t, "testdata/request.json", request{
		Method: methodExec,
		Pod:    "web",
		Prune:  PruneRequest{Images: true, Volumes: true, Pod: "db", DryRun: true},
		Exec:   ExecRequest{Pod: "api", Container: "proxy", Argv: []string{"sh"}, TTY: true},
	})
}

func TestGolden_Response(t *testing.T) {
	assertGoldenJSON(t, "testdata/response.json", response{
		Error: &Error{Code: CodePodNotFound, Message: "pod web: no such pod"},
		Report: pod.Report{
			Time:    time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC),
			BootID:  "boot",
			Version: "1.0.0",
			Pods:    []pod.Status{},
			Modules: []pod.ModuleStatus{},
		},
		ExitCode: 7,
		Pruned:   PruneResult{Items: []PruneItem{{Kind: "image", Name: "registry.example/app:1", Bytes: 1024}}},
		Command: process.Command{
			Argv:            []string{"/bin/sh"},
			Env:             []string{"A=b"},
			Dir:             "/srv",
			User:            &process.User{UID: 1, GID: 2, Groups: []uint32{3}},
			NoNewPrivileges: true,
		},
	})
}

func TestGolden_Names(t *testing.T) {
	expected := []method{"report", "watch", "stop", "start", "restart", "retry", "wait", "prune", "exec", "waitForSupervisor"}
	got := []method{
		methodReport, methodWatch, methodStop, methodStart, methodRestart, methodRetry, methodWait, methodPrune, methodExec,
		methodWaitForSupervisor,
	}
	if !slices.Equal(got, expected) {
		t.Errorf("methods: expected %q, got %q", expected, got)
	}
	expectedCodes := []ErrorCode{"InvalidRequest", "UnknownMethod", "PodNotFound", "Internal", "OperationFailed"}
	gotCodes := []ErrorCode{CodeInvalidRequest, CodeUnknownMethod, CodePodNotFound, CodeInternal, CodeOperationFailed}
	if !slices.Equal(gotCodes, expectedCodes) {
		t.Errorf("error codes: expected %q, got %q", expectedCodes, gotCodes)
	}
	if SocketName != "control" {
		t.Errorf("socket name: expected control, got %s", SocketName)
	}
}

func TestGolden_HistoryNames(t *testing.T) {
	methods := []method{methodWaitForUpdate, methodHistory, methodManifest, methodRollback, methodWaitForRollback}
	testutil.AssertDeepEqual(t, methods, []method{"waitForUpdate", "history", "manifest", "rollback", "waitForRollback"})
	codes := []ErrorCode{CodeRevisionNotFound, CodeRollbackRefused, CodeManifestUnavailable, CodeManifestRejected}
	testutil.AssertDeepEqual(t, codes, []ErrorCode{"RevisionNotFound", "RollbackRefused", "ManifestUnavailable", "ManifestRejected"})
	outcomes := []RetryOutcome{RetryStarted, RetryDeferred, RetryNotNeeded}
	testutil.AssertDeepEqual(t, outcomes, []RetryOutcome{"Started", "Deferred", "NotNeeded"})
}
