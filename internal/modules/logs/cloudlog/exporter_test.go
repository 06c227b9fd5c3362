package cloudlog_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"berth/internal/metadata"
	"berth/internal/modules/logs/cloudlog"
	"berth/internal/pod"
	"berth/internal/state/podlog"
	"berth/test/testutil/fakelogging"
)

type fixture struct {
	*cloudlog.Exporter
	t            *testing.T
	server       *fakelogging.Server
	stopExporter func()
}

// RoundTrip calls the fake server directly, without a socket.
func (f *fixture) RoundTrip(req *http.Request) (*http.Response, error) {
	req.Header.Set("Authorization", "Bearer token")
	response := httptest.NewRecorder()
	f.server.ServeHTTP(response, req)
	return response.Result(), nil
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, server: fakelogging.New()}
	dir := t.TempDir()
	f.Exporter = cloudlog.New(cloudlog.Options{
		LogsDir: filepath.Join(dir, "logs"), EventsDir: filepath.Join(dir, "events"), ProgressFile: filepath.Join(dir, "progress"),
		Client: &http.Client{Transport: f}, Log: slog.New(slog.DiscardHandler), Track: func(work func() error) error { return work() },
		GetIdentity:    func(context.Context) (metadata.Identity, error) { return metadata.Identity{Project: "p"}, nil },
		GetApplication: func(pod.Name) pod.Name { return "" },
		GetLogName:     func(run pod.RunID) string { return map[pod.Name]string{"konlet": "cos_containers"}[run.Pod] },
	})
	f.SetEnabled(true)
	return f
}

func (f *fixture) startExporter() {
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = f.Run(ctx, time.Now().Add(-time.Hour)) })
	f.stopExporter = func() {
		cancel()
		running.Wait()
	}
	f.t.Cleanup(f.stopExporter)
}

func (f *fixture) openWriter(name pod.Name) *podlog.Writer {
	w := podlog.NewWriter(f.LogsDir, pod.RunID{Pod: name, RunNumber: 1}, "app", 1<<30)
	f.t.Cleanup(w.Close)
	return w
}

func (f *fixture) requireFlush(name pod.Name) {
	f.t.Helper()
	if err := f.Flush(f.t.Context(), name, time.Minute); err != nil {
		f.t.Fatal(err)
	}
}

func TestExporter_LineFormats(t *testing.T) {
	lines := []struct {
		text, severity string
		structured     bool
	}{
		{"", "DEFAULT", false},
		{`{"severity": "notice", "message": "own"}`, "NOTICE", true},
		{" {\"level\": 50}\r", "ERROR", true},
		{`{"level": ["error"]}`, "DEFAULT", true},
		{`{"cut": `, "DEFAULT", false},
		{`[1]`, "DEFAULT", false},
		{`{"oversized": [` + strings.Repeat("1,", 40_000) + `1]}`, "DEFAULT", false},
		{strings.Repeat("\xffa", 62<<10), "DEFAULT", false},
		{strings.Repeat("\x00", 120<<10), "DEFAULT", false},
		{`{"twice": {"a": 1, "a": 2}}`, "DEFAULT", false},
	}
	f := newFixture(t)
	f.startExporter()
	web, konlet := f.openWriter("web"), f.openWriter("konlet")
	for i, line := range lines {
		web.Write(podlog.Stdout, []byte(line.text+"\n"))
		konlet.Write(podlog.Stdout, []byte(line.text+"\n"))
		f.requireFlush("web")
		f.requireFlush("konlet")
		entries, cos := f.server.ListEntries("berth_pods"), f.server.ListEntries("cos_containers")
		if len(entries) != i+1 || len(cos) != i+1 {
			t.Fatalf("%.40q: got %d and %d entries, expected %d", line.text, len(entries), len(cos), i+1)
		}
		if e := entries[i]; e.Severity.String() != line.severity || (e.GetJsonPayload() != nil) != line.structured {
			t.Errorf("%.40q: got %.300s", line.text, e)
		}
		if got := cos[i].GetJsonPayload().Fields["message"].GetStringValue(); got != strings.ToValidUTF8(line.text, "?")+"\n" {
			t.Errorf("%.40q: konlet's message is %.40q", line.text, got)
		}
	}
}

func TestExporter_InvalidJSONAffectsOnlyItsOwnLine(t *testing.T) {
	for _, invalidLine := range []string{
		`{"oversized": [` + strings.Repeat("1,", 40_000) + `1]}`,                          // only this entry would be rejected
		`{"twice": {"a": 1, "a": 2}}`, `{"surrogate": "\ud83d"}`, `{"overflow": [1e999]}`, // the whole request would be rejected
	} {
		f := newFixture(t)
		output := `{"level": "warn"}` + "\n" + invalidLine + "\n" + `{"level": "info", "level": "error"}` + "\n"
		f.openWriter("web").Write(podlog.Stdout, []byte(output))
		f.startExporter()
		f.requireFlush("web")
		var got []string
		for _, e := range f.server.ListEntries("berth_pods") {
			got = append(got, cmp.Or(e.GetTextPayload(), e.Severity.String()))
		}
		slices.Sort(got)
		if !slices.Equal(got, []string{"ERROR", "WARNING", invalidLine}) {
			t.Errorf("batch with %.40s: got %.40q", invalidLine, got)
		}
	}
}

func TestExporter_RoundRobinAcrossPods(t *testing.T) {
	f := newFixture(t)
	f.openWriter("flood").Write(podlog.Stdout, []byte(strings.Repeat("x\n", 5000)))
	f.openWriter("quiet").Write(podlog.Stdout, []byte("marker\n"))
	f.startExporter()
	f.requireFlush("flood")
	entries := f.server.ListEntries("berth_pods")
	index := slices.IndexFunc(entries, func(e *fakelogging.Entry) bool { return e.GetTextPayload() == "marker" })
	if index < 0 || index > 3000 || len(entries) != 5001 {
		t.Errorf("the quiet pod's line is entry %d of %d", index, len(entries))
	}
}

func TestExporter_AccessDeniedRetainsLogs(t *testing.T) {
	f := newFixture(t)
	w := f.openWriter("web")
	w.Write(podlog.Stdout, []byte("one\n"))
	assertUnsentRuns := func(when string, expected ...int) {
		t.Helper()
		if got := f.ListUnsentRuns("web"); !slices.Equal(got, expected) {
			t.Errorf("%s: got runs %v, expected %v", when, got, expected)
		}
	}
	assertUnsentRuns("before the export", 1)
	f.startExporter()
	f.requireFlush("web")
	assertUnsentRuns("after delivery")

	f.server.SetFault(codes.PermissionDenied)
	w.Write(podlog.Stdout, []byte("two\n"))
	if err := f.Flush(t.Context(), "web", time.Hour); err == nil || !strings.Contains(err.Error(), "logWriter") {
		t.Errorf("without the permission: got %v", err)
	}
	assertUnsentRuns("while access is denied", 1)
	f.server.SetFault(codes.ResourceExhausted)
	if err := f.Flush(t.Context(), "web", 50*time.Millisecond); err == nil {
		t.Error("a flush succeeded during an outage")
	}
}

func TestExporter_ExactlyOnceAcrossRestartsAndFaults(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	f := newFixture(t)
	w := f.openWriter("web")
	var expected [2]string
	f.startExporter()
	for i := range 300 {
		stream := podlog.Stream(random.IntN(2))
		text := fmt.Sprint(i, []string{" ", "\n", "\n\n"}[random.IntN(3)])
		w.Write(stream, []byte(text))
		expected[stream] += text
		switch random.IntN(8) {
		case 0:
			f.stopExporter()
			f.startExporter()
		case 1:
			f.server.SetFault([]codes.Code{codes.OK, codes.Unavailable}[random.IntN(2)])
			_ = f.Flush(t.Context(), "other", 5*time.Millisecond) // triggers an immediate export
		}
	}
	f.server.SetFault(codes.OK)
	w.Write(podlog.Stdout, []byte("\n"))
	w.Write(podlog.Stderr, []byte("\n"))
	f.requireFlush("web")
	got := map[string]string{}
	for _, e := range f.server.ListEntries("berth_pods") {
		got[e.Labels["stream"]] += e.GetTextPayload() + "\n"
	}
	if got["stdout"] != expected[0]+"\n" || got["stderr"] != expected[1]+"\n" || f.server.DuplicateCount() > 0 {
		t.Errorf("expected %q, got %q with %d duplicates", expected, got, f.server.DuplicateCount())
	}
}

func TestExporter_UnsentRunsBeforeTheSettingIsKnown(t *testing.T) {
	f := newFixture(t)
	f.startExporter()
	f.requireFlush("web")
	f.server.SetFault(codes.Unavailable)
	f.openWriter("web").Write(podlog.Stdout, []byte("one\n"))
	restarted := cloudlog.New(f.Options)
	if got := restarted.ListUnsentRuns("web"); !slices.Equal(got, []int{1}) {
		t.Errorf("before metadata is read: expected run 1, got %v", got)
	}
	restarted.SetEnabled(false)
	if got := restarted.ListUnsentRuns("web"); got != nil {
		t.Errorf("with the export disabled: expected no run, got %v", got)
	}
}
