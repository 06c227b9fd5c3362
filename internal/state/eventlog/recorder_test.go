package eventlog_test

import (
	"log/slog"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/internal/state/eventlog"
	"berth/test/testutil"
)

func TestRecorder_StoresLogsAndPublishes(t *testing.T) {
	var output strings.Builder
	recorder := eventlog.NewRecorder(t.TempDir(), slog.New(slog.NewTextHandler(&output, nil)))
	recorder.Record(pod.Event{Pod: "other", Kind: pod.EventLaunched})
	var published []pod.Event
	recorder.Subscribe(func(event pod.Event) { published = append(published, event) })
	recorder.Record(pod.Event{Pod: "web", Kind: pod.EventCrashed, Container: "app", Message: "exited"})

	stored := testutil.MustGet(recorder.ListPodEvents("web"))
	if len(stored) != 1 || len(published) != 1 {
		t.Fatalf("expected 1 stored and 1 published event, got %+v and %+v", stored, published)
	}
	if published[0].Time.IsZero() || !published[0].Time.Equal(stored[0].Time) {
		t.Errorf("expected one non-zero time, got %v stored and %v published", stored[0].Time, published[0].Time)
	}
	testutil.AssertContains(t, output.String(),
		"level=INFO msg=Launched pod=other\n", "level=WARN msg=Crashed pod=web container=app detail=exited\n")
}

func TestRecorder_SubscribeToResults(t *testing.T) {
	recorder := eventlog.NewRecorder(t.TempDir(), slog.New(slog.DiscardHandler))
	results := recorder.SubscribeToResults()
	for kind, expectedCount := range map[pod.EventKind]int{
		pod.EventPrepared: 0, pod.EventLaunched: 0, pod.EventCrashed: 0, pod.EventExited: 0,
		pod.EventReady: 1, pod.EventRolledBack: 1, pod.EventSucceeded: 1, pod.EventRemoved: 1,
	} {
		// The second call must not block, although nothing has received the first notification.
		recorder.Record(pod.Event{Pod: "web", Kind: kind})
		recorder.Record(pod.Event{Pod: "web", Kind: kind})
		testutil.AssertEqual(t, "notifications after "+string(kind), len(results), expectedCount)
		if len(results) > 0 {
			<-results
		}
	}
}
