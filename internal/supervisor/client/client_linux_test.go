package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/localsock"
	"berth/internal/pod"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

// serveReleasedProtocol imitates a supervisor of another build that predates error codes and cannot exec the new binary.
// It sends the method of each request to methods.
func serveReleasedProtocol(conn net.Conn, methods chan<- supervisorapi.Method) {
	defer conn.Close()
	fmt.Fprintln(conn, `{"build":"old","runs":[{"run":{"pod":"web","seq":1},"stage":2,"tasks":[{"inherited":"sha256:aa"}]}]}`)
	decoder := json.NewDecoder(conn)
	for {
		var request supervisorapi.Request
		if decoder.Decode(&request) != nil {
			return
		}
		methods <- request.Method
		if request.Method == supervisorapi.MethodRemoveRun {
			fmt.Fprintf(conn, `{"gone":[{"pod":"web","seq":1}],"replies":[{"seq":%d}]}`, request.ID)
		} else {
			fmt.Fprintf(conn, `{"replies":[{"seq":%d,"error":"failed"}]}`, request.ID)
		}
	}
}

func newTestClient(t *testing.T) *Client {
	t.Helper()
	runDir, err := os.MkdirTemp("", "run") // t.TempDir can be too long for a socket path
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(runDir) })
	paths := layout.Layout{RunDir: runDir}
	testutil.RequireNoError(t, os.Mkdir(paths.SupervisorDir(), 0o700))
	return New(paths, "boot", func(pod.Name) {})
}

func TestClient_NoSupervisor(t *testing.T) {
	client := newTestClient(t)
	testutil.RequireNoError(t, client.ConnectIfRunning(t.Context()))
	if err := client.RemoveOrphans(t.Context()); !errors.Is(err, ErrUnavailable) {
		t.Errorf("expected ErrUnavailable, got %v", err)
	}
}

func TestClient_FailedUpgradeUsesOldSupervisor(t *testing.T) {
	client := newTestClient(t)
	listener, err := localsock.Listen(client.paths.SupervisorDir(), supervisorapi.SocketName)
	testutil.RequireNoError(t, err)
	defer listener.Close()
	methods := make(chan supervisorapi.Method, 16)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serveReleasedProtocol(conn, methods)
		}
	}()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	testutil.RequireNoError(t, client.ConnectIfRunning(ctx))
	testutil.AssertEqual(t, "first request", <-methods, supervisorapi.MethodUpgrade)
	testutil.AssertEqual(t, "further requests", len(methods), 0)
	result := make(chan error, 1)
	go func() { result <- client.MaintainConnection(ctx) }()

	runID := pod.RunID{Pod: "web", RunNumber: 1}
	runs, connected := client.GetRuns(runID.Pod)
	testutil.AssertEqual(t, "connected", connected, true)
	testutil.AssertEqual(t, "phase", runs[1].Phase, pod.RunStarted)
	testutil.AssertDeepEqual(t, client.ListTransferredDigests(), []string{"sha256:aa"})
	testutil.AssertEqual(t, "MarkStartupPassed", errors.Is(client.MarkStartupPassed(ctx, runID, "id"), ErrNotRunning), true)
	testutil.AssertEqual(t, "TerminateUnhealthy", errors.Is(client.TerminateUnhealthy(ctx, runID, "id", "cause", 0), ErrNotRunning), true)
	if err := client.StartRun(ctx, runID); err == nil || errors.Is(err, ErrNotRunning) {
		t.Errorf("StartRun: expected an error without a code, got %v", err)
	}
	testutil.RequireNoError(t, client.SetPendingStart(ctx, runID.Pod, 2))
	testutil.AssertEqual(t, "stalled", client.getConnection().stalls.isStalled(), false)
	testutil.RequireNoError(t, client.RemoveRun(ctx, runID))
	testutil.AssertEqual(t, "pods after RemoveRun", len(client.ListPods()), 0)

	cancel()
	testutil.RequireNoError(t, <-result)
	_, connected = client.GetRuns(runID.Pod)
	testutil.AssertEqual(t, "connected after cancel", connected, false)
}
