package logs

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"berth/internal/manager"
	"berth/internal/metadata"
	"berth/internal/modules/logs/cloudlog"
	"berth/internal/pod"
	"berth/internal/reconciler"
	"berth/internal/state/podlog"
	"berth/test/testutil"
	"berth/test/testutil/fakelogging"
)

const testLineBytes = 1000

// fixture is a module whose exporter runs against a fake server that denies access until a test clears the fault.
type fixture struct {
	*Module
	server *fakelogging.Server
}

// RoundTrip calls the fake server directly, without a socket.
func (f *fixture) RoundTrip(req *http.Request) (*http.Response, error) {
	req.Header.Set("Authorization", "Bearer token")
	response := httptest.NewRecorder()
	f.server.ServeHTTP(response, req)
	return response.Result(), nil
}

func (*fixture) SetMessage(string)                  {}
func (*fixture) SetDownloaded(string, int64, int64) {}

func newFixture(t *testing.T) *fixture {
	dir := t.TempDir()
	f := &fixture{server: fakelogging.New(), Module: &Module{
		Scope: manager.New(manager.Options{Log: slog.New(slog.DiscardHandler)}).NewScope(id), logsDir: filepath.Join(dir, "logs"),
		config: Config{MaxBytes: 3 * testLineBytes}, deps: Dependencies{Pods: reconciler.NewSnapshots()},
	}}
	f.server.SetFault(codes.PermissionDenied)
	f.exporter = cloudlog.New(cloudlog.Options{
		LogsDir: f.logsDir, EventsDir: filepath.Join(dir, "events"), ProgressFile: filepath.Join(dir, "progress"),
		Client: &http.Client{Transport: f}, Log: f.Log(), Track: f.Track, GetLogName: f.getLogName, OnProgress: f.trimRemovedPods,
		GetApplication: f.getApplication,
		GetIdentity:    func(context.Context) (metadata.Identity, error) { return metadata.Identity{Project: "p"}, nil },
	})
	f.exporter.SetEnabled(true)
	var running sync.WaitGroup
	running.Go(func() { _ = f.exporter.Run(t.Context(), time.Time{}) })
	t.Cleanup(running.Wait)
	return f
}

func (f *fixture) writeLine(runNumber int) {
	writer := podlog.NewWriter(f.logsDir, pod.RunID{Pod: "web", RunNumber: runNumber}, "app", 1<<20)
	writer.Write(podlog.Stdout, []byte(strings.Repeat("x", testLineBytes)+"\n"))
	writer.Close()
}

func (f *fixture) listStoredRuns() (runNumbers []int) {
	for _, logID := range testutil.MustGet(podlog.ListLogs(f.logsDir, "web")) {
		runNumbers = append(runNumbers, logID.Run.RunNumber)
	}
	return runNumbers
}

func TestRetainLogs_KeepsUnsentRunsWithinTheLimit(t *testing.T) {
	f := newFixture(t)
	for runNumber := 1; runNumber <= 5; runNumber++ {
		f.writeLine(runNumber)
	}
	testutil.MustGet(f.RetainLogs("web", []int{5}))
	testutil.AssertDeepEqual(t, f.listStoredRuns(), []int{3, 4, 5})
}

func TestFinalizePod_UnsentLogsOutliveThePod(t *testing.T) {
	f := newFixture(t)
	f.writeLine(1)
	testutil.RequireNoError(t, f.FinalizePod(t.Context(), "web", nil, f))
	testutil.AssertEqual(t, "last run number", f.GetLastRunNumber("web"), 1)

	f.writeLine(2) // A new pod has the same name.
	f.server.SetFault(codes.OK)
	testutil.WaitUntil(t, time.Minute, func() error { return f.exporter.Flush(t.Context(), "web", time.Minute) })
	testutil.AssertEqual(t, "exported lines", len(f.server.ListEntries("berth_pods")), 2)
	testutil.AssertDeepEqual(t, f.listStoredRuns(), []int{2})
}
