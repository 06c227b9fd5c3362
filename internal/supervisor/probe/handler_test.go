package probe

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

// serveAt starts an HTTP server on host, and returns its port.
func serveAt(t *testing.T, host string, handler http.HandlerFunc) uint16 {
	t.Helper()
	server := &httptest.Server{Listener: testutil.MustGet(net.Listen("tcp", host+":0")), Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).AddrPort().Port()
}

func TestRunHandler_AnyResponseSucceeds(t *testing.T) {
	headers := make(chan http.Header, 2)
	port := serveAt(t, "127.0.0.1", func(writer http.ResponseWriter, request *http.Request) {
		headers <- request.Header
		writer.WriteHeader(http.StatusNotFound)
	})
	for useTLS, expectedAuthorization := range map[bool]string{false: "token", true: ""} {
		action := pod.Action{HTTP: &pod.HTTPAction{TLS: useTLS, Port: port, Headers: []pod.Header{{Name: "authorization", Value: "token"}}}}
		testutil.RequireNoError(t, RunHandler(t.Context(), action, Target{}))
		header := <-headers
		testutil.AssertEqual(t, "Authorization", header.Get("Authorization"), expectedAuthorization)
		testutil.AssertEqual(t, "User-Agent", header.Get("User-Agent"), "kube-lifecycle/berth")
	}
	if RunHandler(t.Context(), pod.Action{HTTP: &pod.HTTPAction{Host: "127.0.0.2", Port: port}}, Target{}) == nil {
		t.Error("expected an error for a refused connection")
	}
}

func TestRunAction_FallsBackToHostAddress(t *testing.T) {
	target := Target{HostAddress: "127.0.0.2"}
	for _, host := range []string{"127.0.0.1", target.HostAddress} {
		port := serveAt(t, host, func(http.ResponseWriter, *http.Request) {})
		testutil.RequireNoError(t, RunAction(t.Context(), pod.Action{HTTP: &pod.HTTPAction{Port: port}}, target))
		testutil.RequireNoError(t, RunAction(t.Context(), pod.Action{TCP: &pod.TCPAction{Port: port}}, target))
		if RunAction(t.Context(), pod.Action{TCP: &pod.TCPAction{Host: "127.0.0.3", Port: port}}, target) == nil {
			t.Error("expected no fallback for an action that has a host")
		}
	}
}
