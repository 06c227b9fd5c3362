package eventlog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"berth/internal/pod"
	"berth/internal/state/podlog"
)

func listEvents(t *testing.T, dir string, filter Filter) []pod.Event {
	t.Helper()
	events, err := List(dir, filter)
	if err != nil {
		t.Fatal(err)
	}
	return events
}

func TestList_FiltersAndSkipsTruncatedLines(t *testing.T) {
	dir, start := filepath.Join(t.TempDir(), "events"), time.Now()
	events := []pod.Event{
		{Time: start, Pod: "web", Kind: pod.EventLaunched, RevisionHash: pod.ComputeHash("a")},
		{Time: start.Add(1), Pod: "db", Container: "pg", Kind: pod.EventCrashed, ExitCode: new(3), Message: "two\nlines"},
		{Time: start.Add(2), Pod: "web", Kind: pod.EventReady},
	}
	for _, event := range events {
		Open(dir).Append(event)
		paths, _ := filepath.Glob(filepath.Join(dir, string(event.Pod), "*"))
		data, err := os.ReadFile(paths[0])
		if err := errors.Join(err, os.WriteFile(paths[0], append(data, data[:70]...), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for _, test := range []struct {
		filter   Filter
		expected []pod.Event
	}{
		{Filter{}, events},
		{Filter{Pod: "web"}, []pod.Event{events[0], events[2]}},
		{Filter{Pod: "none"}, nil},
		{Filter{Since: events[1].Time}, events[1:]},
		{Filter{Tail: new(1)}, events[2:]},
		{Filter{WarningsOnly: true, Tail: new(1)}, events[1:2]},
	} {
		if diff := cmp.Diff(test.expected, listEvents(t, dir, test.filter)); diff != "" {
			t.Errorf("%+v: %s", test.filter, diff)
		}
	}
}

func TestAppend_SizeLimitIsPerPod(t *testing.T) {
	dir := t.TempDir()
	log := Open(dir)
	log.Append(pod.Event{Pod: "inactive", Kind: pod.EventRejected, Message: strings.Repeat("\x01", 1<<20)})
	for i := range 1000 {
		log.Append(pod.Event{Pod: "crashing", Kind: pod.EventCrashed, ExitCode: &i})
	}
	events := listEvents(t, dir, Filter{})
	if events[0].Pod != "inactive" || len(events) < 200 || len(events) > 500 || *events[len(events)-1].ExitCode != 999 {
		t.Errorf("got %d events; the first is of pod %s", len(events), events[0].Pod)
	}
}

func TestAppend_EvictsInactivePods(t *testing.T) {
	dir := t.TempDir()
	log := Open(dir)
	for i := range maxPods + 1 {
		if i == maxPods {
			log.Append(pod.Event{Pod: "job-0"})
		}
		log.Append(pod.Event{Pod: pod.Name(fmt.Sprint("job-", i))})
	}
	names, err := podlog.ListPods(dir)
	if err != nil || len(names) > maxPods || !slices.Contains(names, "job-0") || slices.Contains(names, "job-1") {
		t.Errorf("%d pods with events, %v", len(names), err)
	}
}

func TestFollow_ReportsEachEventOnce(t *testing.T) {
	dir := t.TempDir()
	log := Open(dir)
	log.Append(pod.Event{Pod: "p0", Message: "excluded by Tail"})
	log.Append(pod.Event{Pod: "p0", Message: "0"})
	errDone, receivedCount := errors.New("done"), 0
	err := Follow(t.Context(), dir, Filter{Tail: new(1)}, func(events []pod.Event) error {
		if len(events) != 1 || events[0].Message != fmt.Sprint(receivedCount) {
			return fmt.Errorf("event %d: %+v", receivedCount, events)
		}
		receivedCount++
		if receivedCount == 300 {
			return errDone
		}
		log.Append(pod.Event{Pod: pod.Name(fmt.Sprint("p", receivedCount%3)), Message: fmt.Sprint(receivedCount)})
		return nil
	})
	if !errors.Is(err, errDone) {
		t.Error(err)
	}
}
