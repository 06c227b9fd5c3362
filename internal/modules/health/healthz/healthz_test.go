package healthz

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func newTestHandler(statuses ...pod.Status) http.Handler {
	return NewHandler(func() []pod.Status { return statuses }, func(name pod.Name) bool { return name == "draining" })
}

func TestHandler_StatusCodes(t *testing.T) {
	var (
		web       = pod.Status{Name: "web", Phase: pod.PhaseRunning, Ready: true}
		draining  = pod.Status{Name: "draining", Phase: pod.PhaseRunning, Ready: true}
		unready   = pod.Status{Name: "unready", Phase: pod.PhaseRunning, Message: "private"}
		succeeded = pod.Status{Name: "succeeded", Phase: pod.PhaseSucceeded}
	)
	for _, test := range []struct {
		path     string
		statuses []pod.Status
		expected int
	}{
		{"/healthz", nil, 503},
		{"/healthz", []pod.Status{web, succeeded}, 200},
		{"/healthz", []pod.Status{unready, web}, 503},
		{"/healthz", []pod.Status{web, draining}, 503},
		{"/healthz/web", []pod.Status{unready, web, draining}, 200},
		{"/healthz/draining", []pod.Status{web, draining}, 503},
		{"/healthz/unready", []pod.Status{web, unready}, 503},
		{"/healthz/succeeded", []pod.Status{web, succeeded}, 503},
		{"/healthz/unknown", []pod.Status{web}, 503},
	} {
		recorder := httptest.NewRecorder()
		newTestHandler(test.statuses...).ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, test.path, nil))
		if recorder.Code != test.expected || recorder.Body.String() != http.StatusText(test.expected)+"\n" {
			t.Errorf("%s with %v: got %d %q, expected %d", test.path, test.statuses, recorder.Code, recorder.Body, test.expected)
		}
	}
}

func TestServe_OpensAndClosesFirewallPort(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	openedAddress := make(chan netip.AddrPort)
	portClosed := false
	openPort := func(address netip.AddrPort) (func() error, error) {
		openedAddress <- address
		return func() error {
			portClosed = true
			return nil
		}, nil
	}
	serveResult := make(chan error)
	go func() {
		serveResult <- Serve(ctx, "127.0.0.1:0", newTestHandler(pod.Status{Name: "web", Ready: true}), openPort)
	}()
	response, err := http.Get("http://" + (<-openedAddress).String() + "/healthz")
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	cancel()
	if err := <-serveResult; err != nil || !portClosed || response.StatusCode != http.StatusOK {
		t.Errorf("status %s, port closed: %v, error: %v", response.Status, portClosed, err)
	}
}
