package cloudlog

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/internal/state/podlog"
	"berth/test/testutil"
)

func assertGolden(t *testing.T, path string, actual []byte) {
	t.Helper()
	expected, err := os.ReadFile(path)
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, string(bytes.TrimSpace(actual)), string(bytes.TrimSpace(expected)))
}

func TestGolden_ProgressFile(t *testing.T) {
	const goldenPath = "testdata/progress.json"
	loaded := loadProgress(goldenPath, time.Time{})
	testutil.AssertDeepEqual(t, loaded.since, time.Date(2027, 1, 2, 3, 4, 5, 6, time.UTC))
	id := podlog.ID{Run: pod.RunID{Pod: "web", RunNumber: 7}, Container: "app"}
	testutil.AssertDeepEqual(t, loaded.cursors, map[logSource]podlog.Cursor{{ID: id, Events: true}: {11, 12, 13}})

	path := filepath.Join(t.TempDir(), "progress.json")
	testutil.RequireNoError(t, loaded.saveToFile(path))
	saved, err := os.ReadFile(path)
	testutil.RequireNoError(t, err)
	assertGolden(t, goldenPath, saved)
}

// recordingTransport stores the body of the last request and responds with 200.
type recordingTransport struct{ body []byte }

func (r *recordingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	var err error
	r.body, err = io.ReadAll(request.Body)
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, err
}

// Insert IDs must not change between releases: Cloud Logging uses them to deduplicate a batch that is resent after an upgrade.
func TestGolden_WriteRequest(t *testing.T) {
	identity := metadata.Identity{InstanceID: "123", Name: "vm-1", Zone: "zone-a", Project: "shop"}
	id := podlog.ID{Run: pod.RunID{Pod: "web", RunNumber: 7}, Container: "app"}
	var entries []entry
	for _, test := range []struct {
		source        logSource
		logName, text string
	}{
		{logSource{ID: id}, "", "plain text"},
		{logSource{ID: id}, "", `{"level":"warn","logging.googleapis.com/trace":"t","logging.googleapis.com/spanId":"s"}`},
		{logSource{ID: id}, "cos_containers", "konlet output"},
		{logSource{ID: id, Events: true}, "", `{"kind":"Crashed","pod":"web","container":"app"}`},
	} {
		line := podlog.Line{Time: time.Date(2027, 1, 2, 3, 4, 5, 6, time.UTC), Stream: podlog.Stderr, Text: []byte(test.text)}
		entries = append(entries, newEntryBuilder(identity, test.source, test.logName).buildEntry(line, podlog.Cursor{11, 12, 13}))
	}
	transport := &recordingTransport{}
	testutil.RequireNoError(t, writeEntries(t.Context(), &http.Client{Transport: transport}, identity, entries))
	assertGolden(t, "testdata/write_request.json", transport.body)
}
