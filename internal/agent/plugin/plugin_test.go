package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"berth/internal/api/pluginpb"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// fakeAgent counts the calls to Start and Stop. onStart and onReport are optional.
type fakeAgent struct {
	onStart    func(context.Context) error
	onReport   func() pod.Report
	startCount atomic.Int32
	stopCount  atomic.Int32
	earlyDone  atomic.Bool
}

func (a *fakeAgent) Start(ctx context.Context) (err error) {
	a.startCount.Add(1)
	if a.onStart != nil {
		err = a.onStart(ctx)
	}
	a.earlyDone.Store(err == nil)
	return err
}

func (a *fakeAgent) EarlyDone() bool { return a.earlyDone.Load() }

func (a *fakeAgent) Stop(context.Context) { a.stopCount.Add(1) }

func (a *fakeAgent) Report() pod.Report {
	if a.onReport == nil {
		return pod.Report{Modules: []pod.ModuleStatus{{ID: "state"}}, Pods: []pod.Status{{Name: "web"}}}
	}
	return a.onReport()
}

func newOptions(agent Agent, protocol, address string) Options {
	return Options{
		Protocol: protocol,
		Address:  address,
		NewAgent: func() (Agent, error) { return agent, nil },
		Logger:   slog.New(slog.DiscardHandler),
	}
}

// startService must be called inside a synctest bubble.
func startService(t *testing.T, opts Options) *service {
	s := newService(t.Context(), opts)
	testutil.MustGet(s.Start(t.Context(), nil))
	synctest.Wait()
	return s
}

// assertStatus also checks that GetStatus returns within the guest agent's deadline.
func assertStatus(t *testing.T, s *service, query string, expectedCode int32, expectedText string) {
	t.Helper()
	startedAt := time.Now()
	got := testutil.MustGet(s.GetStatus(t.Context(), &pluginpb.GetStatusRequest{Data: &query}))
	elapsed := time.Since(startedAt)
	if got.GetCode() != expectedCode || !strings.Contains(strings.Join(got.GetResults(), ""), expectedText) || elapsed >= 2*time.Second {
		t.Errorf("expected code %d and %q within 2s, got %v after %v", expectedCode, expectedText, got, elapsed)
	}
}

func TestService_StartAndStopAreIdempotent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := &fakeAgent{onStart: func(context.Context) error {
			time.Sleep(time.Minute)
			return nil
		}}
		assertStatus(t, newService(t.Context(), newOptions(agent, "unix", "")), earlyInitializationQuery, 1, "not started")
		s := startService(t, newOptions(agent, "unix", ""))
		testutil.MustGet(s.Start(t.Context(), nil))
		assertStatus(t, s, earlyInitializationQuery, 1, `"id":"state"`)
		time.Sleep(time.Hour)
		assertStatus(t, s, earlyInitializationQuery, 0, `"name":"web"`)
		testutil.MustGet(s.Stop(t.Context(), nil))
		testutil.MustGet(s.Stop(t.Context(), nil))
		assertStatus(t, s, "", 1, "not started")
		if agent.startCount.Load() != 1 || agent.stopCount.Load() != 1 {
			t.Errorf("expected 1 start and 1 stop, got %d and %d", agent.startCount.Load(), agent.stopCount.Load())
		}
		testutil.MustGet(s.Start(t.Context(), nil))
		time.Sleep(time.Hour)
		assertStatus(t, s, "", 0, `"name":"web"`)
	})
}

func TestService_FailedStartIsReportedAndRetried(t *testing.T) {
	const (
		stepInvalidConfig = iota
		stepStartFails
		stepStartPanics
	)
	synctest.Test(t, func(t *testing.T) {
		var step atomic.Int32
		agent := &fakeAgent{onStart: func(context.Context) error {
			switch step.Load() {
			case stepStartFails:
				return errors.New("locked")
			case stepStartPanics:
				panic("injected")
			}
			return nil
		}}
		opts := newOptions(agent, "unix", "")
		opts.NewAgent = func() (Agent, error) {
			if step.Load() == stepInvalidConfig {
				return nil, errors.New("invalid config")
			}
			return agent, nil
		}
		s := startService(t, opts)
		for _, expected := range []string{"invalid config", "locked", "panic: injected"} {
			assertStatus(t, s, "", 1, expected)
			assertStatus(t, s, earlyInitializationQuery, 1, expected)
			step.Add(1)
			time.Sleep(time.Minute)
			synctest.Wait()
		}
		assertStatus(t, s, "", 0, `"name":"web"`)
		if startCount := agent.startCount.Load(); agent.stopCount.Load() != startCount-1 || startCount > 50 {
			t.Errorf("expected at most 50 starts and one stop fewer, got %d and %d", startCount, agent.stopCount.Load())
		}
	})
}

func TestService_BlockedAgentDoesNotDelayRPCs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := &fakeAgent{
			onStart: func(context.Context) error {
				<-t.Context().Done()
				return nil
			},
			onReport: func() pod.Report {
				<-t.Context().Done()
				return pod.Report{}
			},
		}
		s := startService(t, newOptions(agent, "unix", ""))
		assertStatus(t, s, "", 1, "did not report")
		assertStatus(t, s, "", 1, "did not report")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		testutil.MustGet(s.Stop(ctx, nil))
		if ctx.Err() != nil {
			t.Error("Stop returned after its deadline")
		}
	})
}

// startServer runs Serve, connects to target, calls Start, and waits for the early stage.
func startServer(t *testing.T, opts Options, target string) pluginpb.GuestAgentPluginClient {
	var server sync.WaitGroup
	server.Go(func() { Serve(t.Context(), opts) })
	t.Cleanup(server.Wait)
	var client pluginpb.GuestAgentPluginClient
	testutil.WaitUntil(t, 30*time.Second, func() error {
		conn := testutil.MustGet(grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials())))
		t.Cleanup(func() { _ = conn.Close() })
		client = pluginpb.NewGuestAgentPluginClient(conn)
		if _, err := client.Start(t.Context(), &pluginpb.StartRequest{}); err != nil {
			return err
		}
		status, err := client.GetStatus(t.Context(), &pluginpb.GetStatusRequest{Data: new(earlyInitializationQuery)})
		if err != nil || status.GetCode() != 0 {
			return errors.Join(err, errors.New("the early stage is not done"))
		}
		return nil
	})
	return client
}

func TestServe_StaleSocketAndOversizedResults(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	stale := testutil.MustGet(net.ListenUnix("unix", &net.UnixAddr{Name: path}))
	stale.SetUnlinkOnClose(false)
	testutil.RequireNoError(t, stale.Close())
	report := pod.Report{Pods: make([]pod.Status, 3)}
	for i := range report.Pods {
		report.Pods[i] = pod.Status{Name: pod.Name(fmt.Sprint(i)), Message: strings.Repeat("\xff", 300_000)}
	}
	client := startServer(t, newOptions(&fakeAgent{onReport: func() pod.Report { return report }}, "unix", path), "unix://"+path)
	testutil.WaitUntil(t, 30*time.Second, func() error {
		got := testutil.MustGet(client.GetStatus(t.Context(), &pluginpb.GetStatusRequest{})).GetResults()
		if len(got) != 3 || !json.Valid([]byte(got[2])) {
			return fmt.Errorf("expected 3 JSON results, got %.100q", got)
		}
		return nil
	})
	if mode := testutil.MustGet(os.Stat(path)).Mode().Perm(); mode != 0o600 {
		t.Errorf("expected socket mode 0600, got %v", mode)
	}
	if size := proto.Size(&pluginpb.Status{Results: encodeResults(pod.Report{Pods: make([]pod.Status, 40_000)}, nil)}); size >= 4<<20 {
		t.Errorf("expected a response below 4 MiB, got %d bytes", size)
	}
}

func TestServe_TCPIsLoopbackOnlyAndIgnoresStop(t *testing.T) {
	agent := &fakeAgent{}
	client := startServer(t, newOptions(agent, "tcp", "[::]:7001"), "passthrough:///[::]:7001")
	// A wildcard listener would also accept connections on this address.
	if conn, err := net.Dial("tcp", "127.0.0.2:7001"); err == nil {
		t.Error("the plugin listens on the wildcard address", conn.Close())
	}
	testutil.MustGet(client.Apply(t.Context(), &pluginpb.ApplyRequest{}))
	testutil.MustGet(client.Stop(t.Context(), &pluginpb.StopRequest{Cleanup: true}))
	status := testutil.MustGet(client.GetStatus(t.Context(), &pluginpb.GetStatusRequest{}))
	if status.GetCode() != 0 || agent.stopCount.Load() != 0 {
		t.Errorf("expected a running agent after Stop, got %v", status)
	}
}

func TestGolden_WireFormat(t *testing.T) {
	var req pluginpb.GetStatusRequest
	testutil.RequireNoError(t, proto.Unmarshal([]byte("\x12\x02hi"), &req))
	testutil.AssertEqual(t, "request data", req.GetData(), "hi")
	response := testutil.MustGet(proto.Marshal(&pluginpb.Status{Code: 1, Results: []string{"{}"}}))
	testutil.AssertEqual(t, "response", string(response), "\x08\x01\x12\x02{}")
	testutil.AssertEqual(t, "method name", pluginpb.GuestAgentPlugin_GetStatus_FullMethodName, "/plugin_comm.GuestAgentPlugin/GetStatus")
}
