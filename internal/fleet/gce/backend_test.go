package gce

import (
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/fleet"
	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
)

func TestRollout_RetriesThrottlingAndServerErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{Quota: 25, PageSize: 7, OperationDuration: 150 * time.Second})
		f.addWebInstances(20, "v1")
		other := newWebInstance(99, "v1")
		other.Labels["role"] = "db"
		testutil.RequireNoError(t, f.AddInstance(other))
		var requests atomic.Int32
		f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			switch requests.Add(1) % 23 {
			case 0:
				f.ServeHTTP(discardResponseWriter{}, r) // the request takes effect, but its response is lost
				fallthrough
			case 11:
				http.Error(w, "<html>Service Unavailable</html>", http.StatusServiceUnavailable)
				return true
			}
			return false
		}
		result := f.runRollout(selectWebRole(), fleet.NewDeployTarget(podKey, "v2"), 5)
		if result.Done != 20 || f.CallCounts()[fakecompute.CallsThrottled] == 0 {
			t.Fatalf("%+v after %v", result, f.CallCounts())
		}
		if got := f.GetMetadata(zone, "web-19"); got[podKey] != "v2" || got["ssh-keys"] != "kept" || f.getManifest(99) != "v1" {
			t.Errorf("web-19 has %v, and web-99 %s", got, f.getManifest(99))
		}
	})
}

type discardResponseWriter struct{}

func (discardResponseWriter) Header() http.Header         { return http.Header{} }
func (discardResponseWriter) Write(p []byte) (int, error) { return len(p), nil }
func (discardResponseWriter) WriteHeader(int)             {}

func TestApplyEdit_ConcurrentWriter(t *testing.T) {
	// The concurrent write happens before the setMetadata request, or while its operation runs.
	for _, method := range []string{"setMetadata", "wait"} {
		for concurrentKey, expectedErr := range map[string]error{"startup-script": nil, podKey: fleet.ErrConflict} {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, fakecompute.Options{OperationDuration: time.Second})
				f.addWebInstances(1, "v1")
				backend, _, _, err := f.buildPlan(selectWebRole(), fleet.NewDeployTarget(podKey, "v2"))
				testutil.RequireNoError(t, err)
				f.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
					if path.Base(r.URL.Path) == method {
						f.intercept = nil
						testutil.RequireNoError(t, f.SetMetadataKey(zone, "web-0", concurrentKey, "concurrent"))
					}
					return false
				}
				edit := fleet.Edit{Key: podKey, From: fleet.Value{Text: "v1", IsSet: true}, To: fleet.Value{Text: "v2", IsSet: true}}
				err = backend.ApplyEdit(t.Context(), "web-0", edit)
				got := f.GetMetadata(zone, "web-0")
				lostWrite := got[concurrentKey] != "concurrent" || err == nil && got[podKey] != "v2"
				if !errors.Is(err, expectedErr) || lostWrite || f.CallCounts()[fakecompute.CallsConflicted] != 1 {
					t.Errorf("%s during %s: %v, leaving %v after %v", concurrentKey, method, err, got, f.CallCounts())
				}
			})
		}
	}
}

func TestListNodes_Selectors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{PageSize: 2})
		f.addWebInstances(3, "v1")
		duplicate := newWebInstance(0, "v1")
		duplicate.Zone = "local-west10-b"
		duplicate.Labels["tier"] = "1"
		testutil.RequireNoError(t, f.AddInstance(duplicate))
		for _, test := range []struct {
			selector Selector
			expected string
		}{
			{selectWebRole(), "local-west1-a/web-0 local-west10-b/web-0 web-1 web-2"},
			{Selector{Labels: map[string]string{"role": "web"}, Region: region}, "web-0 web-1 web-2"},
			{Selector{Labels: map[string]string{"role": "web", "tier": "1"}}, "web-0"},
			{Selector{Instances: []string{"web-2", "web-1", "web-2"}}, "web-1 web-2"},
			{Selector{Instances: []string{"web-0"}, Zone: zone}, "web-0"},
			{Selector{Instances: []string{"web-0"}}, "set --zone"},
			{Selector{Instances: []string{"web-1", "web-9"}}, "instance web-9: not found in project local-project"},
			{Selector{Instances: []string{`a") OR (name = "b`}}, "'-'"},
			{Selector{Labels: map[string]string{"role": `"`}}, "'_'"},
			{Selector{Group: "web"}, "--region"},
		} {
			var nodes []fleet.Node
			err := test.selector.Validate()
			if err == nil {
				nodes, err = f.client.NewBackend(test.selector).ListNodes(t.Context())
			}
			var names []string
			for _, node := range nodes {
				names = append(names, node.Name)
			}
			if got := strings.Join(names, " "); got != test.expected && (err == nil || !strings.HasSuffix(err.Error(), test.expected)) {
				t.Errorf("%+v: expected %s, got %q, %v", test.selector, test.expected, got, err)
			}
		}
	})
}

func TestCheckPlan(t *testing.T) {
	big := strings.Repeat("x", metadata.MaxValueBytes)
	for expected, test := range map[string]struct {
		project, instance map[string]string
		value             string
	}{
		"--metadata enable-guest-attributes=TRUE": {project: map[string]string{}},
		"guest attributes are off":                {instance: map[string]string{metadata.KeyGuestAttributes: "No"}},
		"metadata value limit of 262144":          {value: big + "x"},
		"must stay under 524288":                  {instance: map[string]string{"other": big}, value: big},
		"the value is not valid UTF-8":            {value: "\xff\xfea\x00"},
		"with --group":                            {instance: map[string]string{"created-by": "projects/1/zones/z/instanceGroupManagers/g"}},
	} {
		f := newFixture(t, fakecompute.Options{ProjectMetadata: test.project})
		f.addWebInstances(1, "v1")
		for k, v := range test.instance {
			testutil.RequireNoError(t, f.SetMetadataKey(zone, "web-0", k, v))
		}
		_, _, messages, err := f.buildPlan(selectWebRole(), fleet.NewDeployTarget(podKey, test.value))
		if err != nil {
			messages = append(messages, err.Error())
		}
		if !slices.ContainsFunc(messages, func(s string) bool { return strings.Contains(s, expected) }) {
			t.Errorf("expected %s, got %q", expected, messages)
		}
	}
}

// staticGuest is a guest with a constant attribute. The empty string means that the attribute does not exist.
type staticGuest string

func (staticGuest) ReplaceInstanceAttributes(map[string]string) error { return nil }
func (f staticGuest) GetGuestAttribute(string) (string, bool)         { return string(f), f != "" }

func TestRollout_UnavailableReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hash := pod.ComputeHash("v2")
		proven := []pod.Status{{Name: "web", Ready: true, Update: pod.UpdateCurrent, IntentHash: hash, RevisionHash: hash}}
		staleReport, _ := json.Marshal(pod.Report{Time: time.Now().Add(-time.Hour), Pods: proven})
		for attribute, expected := range map[staticGuest]string{
			"":                       "is Berth running there?",
			"{}":                     "not written by Berth",
			staticGuest(staleReport): "its agent is down",
		} {
			f := newFixture(t, fakecompute.Options{})
			vm := newWebInstance(0, "v2")
			vm.Guest = attribute
			testutil.RequireNoError(t, f.AddInstance(vm))
			result := f.runRollout(selectWebRole(), fleet.NewDeployTarget(podKey, "v2"), 1)
			throttled := f.CallCounts()[fakecompute.CallsThrottled] > 0
			if len(result.Failures) != 1 || !strings.HasSuffix(result.Failures[0].Reason, expected) || throttled {
				t.Errorf("expected %s, got %+v after %v", expected, result, f.CallCounts())
			}
		}
	})
}

func TestRollout_DeletedInstances(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		f.addWebInstances(4, "v1")
		time.AfterFunc(time.Second, func() { f.RemoveInstance(zone, "web-1") })
		time.AfterFunc(15*time.Second, func() { f.RemoveInstance(zone, "web-2") })
		result := f.runRollout(selectWebRole(), fleet.NewDeployTarget(podKey, "v2"), 1)
		if result.Done != 1 || result.Skipped != 1 || len(result.Failures) != 1 || f.getManifest(3) != "v1" {
			t.Errorf("expected one node each done, skipped, failed and unchanged, got %+v", result)
		}
	})
}

func TestRollout_StoppedInstance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		f.addWebInstances(1, "v1")
		stopped := newWebInstance(1, "v1")
		stopped.Status = "TERMINATED"
		stopped.Guest = staticGuest("")
		testutil.RequireNoError(t, f.AddInstance(stopped))
		result := f.runRollout(selectWebRole(), fleet.NewDeployTarget(podKey, "v2"), 1)
		if result.Done != 1 || len(result.Failures) > 0 || f.getManifest(1) != "v2" {
			t.Errorf("got %+v; the stopped VM has %s", result, f.getManifest(1))
		}
	})
}
