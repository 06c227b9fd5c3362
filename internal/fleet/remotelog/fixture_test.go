package remotelog

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/logging/apiv2/loggingpb"
	"google.golang.org/api/logging/v2"
	"google.golang.org/api/option"
	"google.golang.org/protobuf/encoding/protojson"

	"berth/internal/api/logentry"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakelogging"
)

const testZone = "europe-west1-b"

// fixture is a Reader that calls the fake service through Google's client library, on a fake clock.
type fixture struct {
	*Reader
	t          *testing.T
	server     *fakelogging.Server
	service    *logging.Service
	entryCount int
}

func runWithFixture(t *testing.T, body func(f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, server: fakelogging.New()}
		f.service = testutil.MustGet(logging.NewService(t.Context(), option.WithHTTPClient(&http.Client{Transport: f})))
		f.Reader = NewReader(f)
		body(f)
	})
}

func (f *fixture) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer token")
	recorder := httptest.NewRecorder()
	f.server.ServeHTTP(recorder, request)
	return recorder.Result(), nil
}

func (f *fixture) ListEntries(ctx context.Context, request logging.ListLogEntriesRequest) (*logging.ListLogEntriesResponse, error) {
	request.ResourceNames = []string{"projects/p"}
	return f.service.Entries.List(&request).Context(ctx).Do()
}

// writeEntry stores an entry of the pod "web" on the instance "vm-1", after edits have changed it.
func (f *fixture) writeEntry(text string, edits ...func(*logging.LogEntry)) {
	f.entryCount++
	entry := &logging.LogEntry{
		LogName: "projects/p/logs/" + logentry.OutputLog, InsertId: fmt.Sprintf("%08d", f.entryCount), TextPayload: text,
		Timestamp: time.Now().Format(time.RFC3339Nano),
		Resource:  &logging.MonitoredResource{Type: logentry.ResourceType, Labels: map[string]string{logentry.ResourceLabelZone: testZone}},
		Labels: map[string]string{
			logentry.LabelInstance: "vm-1", logentry.LabelPod: "web", logentry.LabelContainer: "app", logentry.LabelRun: "1",
		},
	}
	for _, edit := range edits {
		edit(entry)
	}
	var stored loggingpb.LogEntry
	testutil.RequireNoError(f.t, protojson.Unmarshal(testutil.MustGet(json.Marshal(entry)), &stored))
	testutil.RequireNoError(f.t, f.server.WriteEntries(&loggingpb.WriteLogEntriesRequest{Entries: []*loggingpb.LogEntry{&stored}}).Err())
}

func (f *fixture) writeEvent(kind pod.EventKind, revision pod.Hash, runNumber int) {
	payload := testutil.MustGet(json.Marshal(pod.Event{Pod: "web", Kind: kind, RevisionHash: revision, RunNumber: runNumber}))
	f.writeEntry("", withPayload(logentry.EventLog, string(payload)), withLabel(logentry.LabelApplication, "shop"))
}

func withLabel(key, value string) func(*logging.LogEntry) {
	return func(entry *logging.LogEntry) { entry.Labels[key] = value }
}

func withZone(zone string) func(*logging.LogEntry) {
	return func(entry *logging.LogEntry) { entry.Resource.Labels[logentry.ResourceLabelZone] = zone }
}

func withAge(age time.Duration) func(*logging.LogEntry) {
	return func(entry *logging.LogEntry) { entry.Timestamp = time.Now().Add(-age).Format(time.RFC3339Nano) }
}

func withPayload(log, payload string) func(*logging.LogEntry) {
	return func(entry *logging.LogEntry) {
		entry.LogName = "projects/p/logs/" + log
		entry.JsonPayload = []byte(payload)
	}
}

func listTexts(entries []Entry) (texts []string) {
	for _, entry := range entries {
		texts = append(texts, entry.Text)
	}
	return texts
}

func (f *fixture) readTexts(query Query) (texts []string) {
	f.t.Helper()
	testutil.RequireNoError(f.t, f.Read(f.t.Context(), query, func(entries []Entry) error {
		texts = append(texts, listTexts(entries)...)
		return nil
	}))
	return texts
}

func (f *fixture) assertWithinQuota() {
	f.t.Helper()
	_, throttledCount := f.server.CountReads()
	testutil.AssertEqual(f.t, "throttled requests", throttledCount, 0)
}
