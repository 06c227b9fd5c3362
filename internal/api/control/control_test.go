package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"berth/internal/platform/localsock"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// fakeBackend delegates Wait, Retry and WaitForSupervisor to onCall. The methods that it does not define panic.
type fakeBackend struct {
	Backend
	changed chan struct{}
	onCall  func(context.Context) (int, error)
}

func (b fakeBackend) Changed() <-chan struct{} { return b.changed }

func (b fakeBackend) Wait(ctx context.Context, _ pod.Name) (int, error) { return b.onCall(ctx) }

func (b fakeBackend) Retry(ctx context.Context, _ pod.Name) (RetryResult, error) {
	_, err := b.onCall(ctx)
	return RetryResult{}, err
}

func (b fakeBackend) WaitForSupervisor(ctx context.Context) error {
	_, err := b.onCall(ctx)
	return err
}

func startServer(t *testing.T, stateDir string, backend Backend) (stop func()) {
	listener, err := localsock.Listen(stateDir, SocketName)
	testutil.RequireNoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	serveErr := make(chan error)
	go func() { serveErr <- Serve(ctx, listener, backend) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-serveErr; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return stop
}

func TestWait_SurvivesAgentRestartAndMissingPod(t *testing.T) {
	stateDir := t.TempDir()
	callStarted := make(chan struct{})
	stop := startServer(t, stateDir, fakeBackend{onCall: func(ctx context.Context) (int, error) {
		close(callStarted)
		<-ctx.Done()
		return 0, errors.New("shutting down")
	}})
	result := make(chan string)
	go func() {
		var exitCode int
		err := RetryWhileUnavailable(t.Context(), func() (err error) {
			exitCode, err = NewClient(stateDir).Wait(t.Context(), "job")
			return err
		})
		result <- fmt.Sprint(exitCode, err)
	}()
	<-callStarted
	stop()

	changed := make(chan struct{})
	callCount := 0
	startServer(t, stateDir, fakeBackend{changed: changed, onCall: func(context.Context) (int, error) {
		callCount++
		if callCount == 1 {
			close(changed)
			return 0, pod.ErrNotFound
		}
		return 7, nil
	}})
	if got := <-result; got != "7 <nil>" {
		t.Errorf("expected exit code 7 and no error, got %s", got)
	}
}

func TestServe_DisconnectCancelsCall(t *testing.T) {
	stateDir := t.TempDir()
	canceled := make(chan struct{})
	ctx, disconnect := context.WithCancel(t.Context())
	startServer(t, stateDir, fakeBackend{onCall: func(ctx context.Context) (int, error) {
		disconnect()
		<-ctx.Done()
		close(canceled)
		return 0, nil
	}})
	if _, err := NewClient(stateDir).Wait(ctx, "job"); !errors.Is(err, context.Canceled) {
		t.Errorf("expected context.Canceled, got %v", err)
	}
	<-canceled
}

func TestServe_InvalidRequests(t *testing.T) {
	stateDir := t.TempDir()
	startServer(t, stateDir, fakeBackend{})
	for text, expected := range map[string]Error{
		`{"verb": "stop", "pod": "web"}`:               {CodeInternal, "panicked"},
		`{"verb": "stop", "pod": "../web"}`:            {CodeInvalidRequest, "pod name"},
		`{"verb": "prune", "prune": {"pod": "../db"}}`: {CodeInvalidRequest, "pod name"},
		`{"verb": "exec"}`:                             {CodeInvalidRequest, "pod name"},
		`{"verb": "undefined", "pod": "web"}`:          {CodeUnknownMethod, "unknown method"},
		`GET /`:                                        {CodeInvalidRequest, "invalid character"},
	} {
		conn, err := localsock.Dial(t.Context(), stateDir, SocketName)
		testutil.RequireNoError(t, err)
		fmt.Fprintln(conn, text)
		var resp response
		testutil.RequireNoError(t, json.NewDecoder(conn).Decode(&resp))
		if got := resp.Error; got == nil || got.Code != expected.Code || !strings.Contains(got.Message, expected.Message) {
			t.Errorf("%s: expected %+v, got %#v", text, expected, got)
		}
		conn.Close()
	}
}

func TestClient_ErrorCodes(t *testing.T) {
	for _, test := range []struct {
		backendErr error
		expected   Error
	}{
		{pod.ErrNotFound, Error{CodePodNotFound, "pod web: no such pod"}},
		{fmt.Errorf("pod web: %w", pod.ErrNotFound), Error{CodePodNotFound, "pod web: no such pod"}},
		// The code depends on the error's identity, not on its text.
		{errors.New("pod web: no such pod"), Error{CodeOperationFailed, "pod web: no such pod"}},
	} {
		stateDir := t.TempDir()
		startServer(t, stateDir, fakeBackend{onCall: func(context.Context) (int, error) { return 0, test.backendErr }})
		_, err := NewClient(stateDir).Retry(t.Context(), "web")
		if got, ok := errors.AsType[*Error](err); !ok || *got != test.expected {
			t.Errorf("%v: expected %+v, got %#v", test.backendErr, test.expected, err)
		}
		if got := errors.Is(err, pod.ErrNotFound); got != (test.expected.Code == CodePodNotFound) {
			t.Errorf("%v: errors.Is(err, pod.ErrNotFound) is %v", test.backendErr, got)
		}
	}
}

func TestWaitForSupervisor_ReturnsBackendResult(t *testing.T) {
	stateDir := t.TempDir()
	client := NewClient(stateDir)
	if err := client.WaitForSupervisor(t.Context()); !errors.Is(err, ErrAgentUnavailable) {
		t.Errorf("without an agent: expected ErrAgentUnavailable, got %v", err)
	}
	called := make(chan struct{}, 1)
	startServer(t, stateDir, fakeBackend{onCall: func(context.Context) (int, error) {
		called <- struct{}{}
		return 0, nil
	}})
	if err := client.WaitForSupervisor(t.Context()); err != nil || len(called) != 1 {
		t.Errorf("expected one backend call and no error, got %d calls and %v", len(called), err)
	}
}
