package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func getPort(listener net.Listener) uint16 { return uint16(listener.Addr().(*net.TCPAddr).Port) }

func newListener(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// assertErrorSuffix asserts that err is nil if expectedSuffix is empty, and otherwise that its text has that suffix.
func assertErrorSuffix(t *testing.T, err error, expectedSuffix string) {
	t.Helper()
	if (err == nil) != (expectedSuffix == "") || (err != nil && !strings.HasSuffix(err.Error(), expectedSuffix)) {
		t.Errorf("expected the error suffix %q, got %v", expectedSuffix, err)
	}
}

func serveTestRequest(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.Path; path {
	case "/same-host":
		http.Redirect(w, r, "/500", http.StatusFound)
	case "/other-host":
		http.Redirect(w, r, "http://"+strings.Replace(r.Host, "127.0.0.1", "localhost", 1)+"/500", http.StatusFound)
	case "/loop":
		http.Redirect(w, r, path, http.StatusFound)
	case "/endless":
		for r.Context().Err() == nil {
			_, _ = w.Write(make([]byte, 4096))
		}
	case "/hang":
		<-r.Context().Done()
	case "/echo":
		actual := fmt.Sprint(r.Method, " ", r.Host, " ", r.UserAgent(), " ", r.Header["Accept"], r.Header["X-A"])
		if actual != r.URL.Query().Get("expected") {
			w.WriteHeader(http.StatusTeapot)
		}
	default:
		code, _ := strconv.Atoi(path[1:])
		http.Error(w, "password=hunter2", code)
	}
}

func TestRunAction_HTTP(t *testing.T) {
	plain := httptest.NewServer(http.HandlerFunc(serveTestRequest))
	secure := httptest.NewTLSServer(http.HandlerFunc(serveTestRequest))
	defer plain.Close()
	defer secure.Close()
	host := []pod.Header{{Name: "host", Value: "shop.example"}}
	for _, test := range []struct {
		action   pod.HTTPAction
		expected string
	}{
		{pod.HTTPAction{Path: "/200"}, ""},
		{pod.HTTPAction{Path: "204"}, ""},
		{pod.HTTPAction{Path: "/304"}, ""},
		{pod.HTTPAction{Path: "/400"}, "/400: status 400"},
		{pod.HTTPAction{Path: "/503?token=x"}, "/503: status 503"},
		{pod.HTTPAction{Path: "/200", TLS: true}, ""},
		{pod.HTTPAction{Path: "/same-host"}, "status 500"},
		{pod.HTTPAction{Path: "/other-host"}, ""},
		{pod.HTTPAction{Path: "/loop"}, "stopped after 10 redirects"},
		{pod.HTTPAction{Path: "/endless"}, ""},
		{pod.HTTPAction{Path: "/echo?expected=GET+shop.example+kube-probe/berth+[*/*]+[]", Headers: host}, ""},
		{pod.HTTPAction{Path: "/echo?expected=GET+shop.example+me+[]+[1+2]", Headers: append(host[:1:1],
			pod.Header{Name: "user-agent", Value: "me"}, pod.Header{Name: "Accept"},
			pod.Header{Name: "X-A", Value: "1"}, pod.Header{Name: "X-A", Value: "2"})}, ""},
		{pod.HTTPAction{Path: "/echo?expected=HEAD+shop.example+kube-probe/berth+[*/*]+[]", Headers: host, StatusCheck: true}, ""},
		{pod.HTTPAction{Path: "/304", StatusCheck: true}, "status 304"},
		{pod.HTTPAction{Path: "/other-host", StatusCheck: true}, "status 500"},
	} {
		t.Run(test.action.Path, func(t *testing.T) {
			test.action.Port = getPort(plain.Listener)
			if test.action.TLS {
				test.action.Port = getPort(secure.Listener)
			}
			assertErrorSuffix(t, RunAction(t.Context(), pod.Action{HTTP: &test.action}, Target{}), test.expected)
		})
	}

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	hanging := pod.Action{HTTP: &pod.HTTPAction{Path: "/hang", Port: getPort(plain.Listener)}}
	assertErrorSuffix(t, RunAction(ctx, hanging, Target{}), "/hang: timed out")
}

func TestRunAction_TCP(t *testing.T) {
	listener := newListener(t)
	action := pod.Action{TCP: &pod.TCPAction{Port: getPort(listener)}}
	assertErrorSuffix(t, RunAction(t.Context(), action, Target{}), "")
	expectedError := fmt.Sprintf("connect to 127.0.0.2:%d: connection refused", getPort(listener))
	assertErrorSuffix(t, RunAction(t.Context(), action, Target{Address: "127.0.0.2"}), expectedError)
	action.TCP.Host = "127.0.0.1"
	assertErrorSuffix(t, RunAction(t.Context(), action, Target{Address: "127.0.0.2"}), "")
}

func TestRunAction_GRPC(t *testing.T) {
	checkService := func(listener net.Listener, service string) error {
		return RunAction(t.Context(), pod.Action{GRPC: &pod.GRPCAction{Port: getPort(listener), Service: service}}, Target{})
	}
	startServer := func(server *grpc.Server) net.Listener {
		listener := newListener(t)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		return listener
	}
	server, healthServer := grpc.NewServer(), health.NewServer()
	healthServer.SetServingStatus("db", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	grpc_health_v1.RegisterHealthServer(server, healthServer)
	listener := startServer(server)
	assertErrorSuffix(t, checkService(listener, ""), "")
	assertErrorSuffix(t, checkService(listener, "db"), "status NOT_SERVING")
	assertErrorSuffix(t, checkService(listener, "typo"), `has no health status for service "typo"`)
	assertErrorSuffix(t, checkService(startServer(grpc.NewServer()), ""), "does not implement grpc.health.v1.Health")
	server.Stop()
	assertErrorSuffix(t, checkService(listener, ""), "no gRPC server is available")
}

func TestRunAction_ExecAndSleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target := Target{Exec: func(_ context.Context, argv []string) error { return errors.New("exit code " + argv[1]) }}
		assertErrorSuffix(t, RunAction(t.Context(), pod.Action{Exec: []string{"check", "3"}}, target), "run check: exit code 3")

		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		defer cancel()
		assertErrorSuffix(t, RunAction(ctx, pod.Action{Sleep: time.Minute}, target), "")
		assertErrorSuffix(t, RunAction(ctx, pod.Action{Sleep: time.Minute}, target), "sleep 1m0s: timed out")
	})
}
