package gce

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/api/option"

	"berth/internal/fleet"
	"berth/internal/metadata"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/fakestorage"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const (
	podKey = pod.KeyPodPrefix + "web"
	region = "local-west1"
	zone   = region + "-a"
)

// fixture connects Google's client to the fake server without a socket, so that tests can use the synctest clock.
type fixture struct {
	*fakecompute.Server
	storage *fakestorage.Server
	t       testing.TB
	client  *Client
	// intercept is called before the server, and returns true if it has handled the request.
	intercept func(http.ResponseWriter, *http.Request) bool
	latency   time.Duration
}

func newFixture(t testing.TB, options fakecompute.Options) *fixture {
	if options.ProjectMetadata == nil {
		options.ProjectMetadata = map[string]string{metadata.KeyGuestAttributes: "true"}
	}
	f := &fixture{Server: fakecompute.New(options), storage: fakestorage.New(fakecompute.Token), t: t}
	var err error
	f.client, err = NewClient(t.Context(), fakecompute.ProjectID, option.WithHTTPClient(&http.Client{Transport: f}))
	testutil.RequireNoError(t, err)
	return f
}

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	if !syncutil.Sleep(r.Context(), f.latency) {
		return nil, r.Context().Err()
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+fakecompute.Token)
	w := httptest.NewRecorder()
	switch {
	case f.intercept != nil && f.intercept(w, r):
	case r.URL.Host == "storage.googleapis.com":
		f.storage.ServeHTTP(w, r)
	default:
		f.ServeHTTP(w, r)
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

func newWebInstance(i int, value string) fakecompute.Instance {
	return fakecompute.Instance{
		Name: fmt.Sprintf("web-%d", i), Zone: zone, Labels: map[string]string{"role": "web"},
		Metadata: map[string]string{podKey: value, "ssh-keys": "kept"}, Guest: &fakecompute.SimulatedGuest{ResultDelay: 10 * time.Second},
	}
}

func (f *fixture) addWebInstances(count int, value string) {
	for i := range count {
		testutil.RequireNoError(f.t, f.AddInstance(newWebInstance(i, value)))
	}
}

func (f *fixture) getManifest(i int) string {
	return f.GetMetadata(zone, fmt.Sprintf("web-%d", i))[podKey]
}

func selectWebRole() Selector { return Selector{Labels: map[string]string{"role": "web"}} }

func (f *fixture) buildPlan(selector Selector, target fleet.Target) (Backend, fleet.Plan, []string, error) {
	backend := f.client.NewBackend(selector)
	nodes, err := backend.ListNodes(f.t.Context())
	if err != nil {
		return nil, fleet.Plan{}, nil, err
	}
	plan := fleet.NewPlan(target, backend.Source(), nodes)
	warnings, err := backend.CheckPlan(f.t.Context(), plan)
	return backend, plan, warnings, err
}

func (f *fixture) runRollout(selector Selector, target fleet.Target, maxUnavailable int) fleet.Result {
	f.t.Helper()
	backend, plan, _, err := f.buildPlan(selector, target)
	testutil.RequireNoError(f.t, err)
	options := fleet.Options{MaxUnavailable: maxUnavailable, Timeout: 10 * time.Minute, OnProgress: func(fleet.ProgressEvent) {}}
	result, err := fleet.RunRollout(f.t.Context(), backend, plan, options)
	testutil.RequireNoError(f.t, err)
	return result
}

// assertErrorContains checks that err has the substring expected, or is nil if expected is empty.
func assertErrorContains(t testing.TB, err error, expected string) {
	t.Helper()
	if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
		t.Errorf("expected the error %q, got %v", expected, err)
	}
}
