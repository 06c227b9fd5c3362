package eventlog

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"berth/internal/pod"
	"berth/internal/state/podlog"
)

// Filter selects events. The zero value selects all.
type Filter struct {
	// If both Pod and Application are set, an event must match one of them.
	Pod, Application pod.Name
	Since            time.Time
	// WarningsOnly selects the events for which EventKind.IsWarning is true.
	WarningsOnly bool
	// Tail limits the already stored events to the latest ones. It does not limit the new events that Follow reports.
	Tail *int
}

func (f Filter) isExcluded(event pod.Event) bool {
	isOtherSubject := f.Application != "" && event.Application != f.Application && event.Pod != f.Pod
	return isOtherSubject || event.Time.Before(f.Since) || (f.WarningsOnly && !event.Kind.IsWarning())
}

// mayIncludePod reports whether the filter can select an event of the pod name.
func (f Filter) mayIncludePod(name pod.Name) bool {
	if f.Application != "" && strings.HasPrefix(string(name), string(f.Application)) {
		return true
	}
	return name == f.Pod || f.Pod+f.Application == ""
}

// List returns the selected events in dir, oldest first.
func List(dir string, filter Filter) ([]pod.Event, error) {
	return newReader(dir, filter).readStored()
}

// Follow calls onEvents with the result of List, even if it is empty, and then with each batch of new events. It returns
// when ctx is done or onEvents returns an error.
func Follow(ctx context.Context, dir string, filter Filter, onEvents func([]pod.Event) error) error {
	watchedPod := filter.Pod
	if filter.Application != "" {
		watchedPod = ""
	}
	watcher, err := podlog.NewWatcher(dir, watchedPod)
	if err != nil {
		return err
	}
	defer watcher.Close()
	reader := newReader(dir, filter)
	events, err := reader.readStored()
	for err == nil {
		if err := onEvents(events); err != nil {
			return err
		}
		events, err = reader.waitForEvents(ctx, watcher)
	}
	return err
}

// reader tracks the read position in each pod's events.
type reader struct {
	dir     string
	filter  Filter
	cursors map[pod.Name]podlog.Cursor
}

func newReader(dir string, filter Filter) *reader {
	return &reader{dir: dir, filter: filter, cursors: map[pod.Name]podlog.Cursor{}}
}

// readStored is the first read, to which Filter.Tail applies.
func (r *reader) readStored() ([]pod.Event, error) {
	events, err := r.readNew("")
	if r.filter.Tail != nil {
		events = events[max(0, len(events)-*r.filter.Tail):]
	}
	return events, err
}

// waitForEvents blocks until at least one new event passes the filter.
func (r *reader) waitForEvents(ctx context.Context, watcher *podlog.Watcher) ([]pod.Event, error) {
	for {
		changedPod, err := watcher.Wait(ctx)
		if err != nil {
			return nil, err
		}
		events, err := r.readNew(changedPod)
		if err != nil || len(events) > 0 {
			return events, err
		}
	}
}

// readNew returns the unread events of changedPod, or of all pods if changedPod is empty, oldest first.
func (r *reader) readNew(changedPod pod.Name) ([]pod.Event, error) {
	names, err := podlog.ListPods(r.dir)
	if err != nil {
		return nil, err
	}
	var selected []pod.Event
	for _, name := range names {
		if (changedPod != "" && name != changedPod) || !r.filter.mayIncludePod(name) {
			continue
		}
		events, cursor, err := readPodEvents(r.dir, name, podlog.ReadOptions{From: r.cursors[name]})
		if err != nil {
			return nil, err
		}
		r.cursors[name] = cursor
		selected = append(selected, slices.DeleteFunc(events, r.filter.isExcluded)...)
	}
	slices.SortStableFunc(selected, func(a, b pod.Event) int { return a.Time.Compare(b.Time) })
	return selected, nil
}

// readPodEvents returns the pod's events and the cursor after them. It skips lines that are not valid JSON, such as a line
// truncated by a crash.
func readPodEvents(dir string, name pod.Name, options podlog.ReadOptions) ([]pod.Event, podlog.Cursor, error) {
	logReader, err := podlog.OpenReader(dir, buildLogID(name), options)
	if err != nil {
		return nil, podlog.Cursor{}, err
	}
	defer logReader.Close()
	var events []pod.Event
	for {
		line, err := logReader.Next()
		if errors.Is(err, io.EOF) || errors.Is(err, podlog.ErrRemoved) {
			return events, logReader.Cursor(), nil
		}
		if err != nil {
			return nil, podlog.Cursor{}, err
		}
		var event pod.Event
		if json.Unmarshal(line.Text, &event) == nil {
			events = append(events, event)
		}
	}
}
