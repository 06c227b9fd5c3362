package cloudlog

import (
	"errors"
	"io"
	"maps"
	"slices"

	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/internal/state/podlog"
)

// A batch ends with the first line that reaches either limit. With worst-case escaping, and with the text duplicated for
// a konlet pod, a request is still below the API's limit of 10 MB.
const (
	maxBatchBytes   = 512 << 10
	maxBatchEntries = 1000
)

// batch holds the next entries of one or more pods, and the cursors to store once it is delivered.
type batch struct {
	entries   []entry
	textBytes int
	// cursors covers every log of each pod in readPods. drainedPods is the prefix of readPods that was read to the end.
	cursors               map[logSource]podlog.Cursor
	readPods, drainedPods []pod.Name
}

func (b *batch) isFull() bool {
	return b.textBytes >= maxBatchBytes || len(b.entries) >= maxBatchEntries
}

// collectBatch reads the logs of the pods in names, in order, until the batch is full. For the pods in flushing it also
// reads partial lines.
func (e *Exporter) collectBatch(identity metadata.Identity, names []pod.Name, flushing map[pod.Name]bool) (*batch, error) {
	b := &batch{cursors: map[logSource]podlog.Cursor{}}
	for _, name := range names {
		if b.isFull() {
			break
		}
		sources, err := e.listSources(name)
		if err != nil {
			return nil, err
		}
		for _, source := range sources {
			builder := newEntryBuilder(identity, source, e.GetLogName(source.Run))
			builder.application = e.GetApplication(name)
			if err := e.readLog(b, builder, flushing[name]); err != nil {
				e.Log.Warn("cannot read a log; the other logs are exported", "pod", name, "error", err)
			}
		}
		b.readPods = append(b.readPods, name)
		if !b.isFull() {
			b.drainedPods = append(b.drainedPods, name)
		}
	}
	return b, nil
}

// listSources returns the logs of the pod name. Events come first, so that a large volume of output cannot delay a crash event.
func (e *Exporter) listSources(name pod.Name) ([]logSource, error) {
	var sources []logSource
	for _, events := range []bool{true, false} {
		ids, err := podlog.ListLogs(e.getRootDir(events), name)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			sources = append(sources, logSource{ID: id, Events: events})
		}
	}
	return sources, nil
}

func (e *Exporter) getRootDir(events bool) string {
	if events {
		return e.EventsDir
	}
	return e.LogsDir
}

// readLog appends the unexported lines of one log to b until b is full, and records the log's cursor in b.
func (e *Exporter) readLog(b *batch, builder entryBuilder, includePartial bool) error {
	opts := podlog.ReadOptions{From: e.progress.cursors[builder.source]}
	b.cursors[builder.source] = opts.From
	if b.isFull() {
		return nil
	}
	if opts.From == (podlog.Cursor{}) {
		opts.Since = e.progress.since
	}
	reader, err := podlog.OpenReader(e.getRootDir(builder.source.Events), builder.source.ID, opts)
	if err != nil {
		return err
	}
	defer reader.Close()
	defer func() { b.cursors[builder.source] = reader.Cursor() }()
	for !b.isFull() {
		line, err := reader.Next()
		if removed := errors.Is(err, podlog.ErrRemoved); removed || errors.Is(err, io.EOF) {
			var more bool
			if includePartial || removed {
				line, more = reader.ReadPartialLine()
			}
			if !more {
				break
			}
		} else if err != nil {
			return err
		}
		b.entries = append(b.entries, builder.buildEntry(line, reader.Cursor()))
		b.textBytes += len(line.Text)
	}
	return nil
}

// applyBatch stores the cursors of a delivered batch, and deletes those of the logs that no longer exist.
func (p progress) applyBatch(b *batch) (changed bool) {
	before := maps.Clone(p.cursors)
	maps.DeleteFunc(p.cursors, func(source logSource, _ podlog.Cursor) bool { return slices.Contains(b.readPods, source.Run.Pod) })
	maps.Copy(p.cursors, b.cursors)
	return !maps.Equal(before, p.cursors)
}
