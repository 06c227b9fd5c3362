package dev

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"time"

	"berth/internal/cli/output"
	"berth/internal/state/podlog"
)

// logTailer prints the output that any pod writes after the tailer has started.
type logTailer struct {
	logsDir   string
	startedAt time.Time
	console   *console
	useColor  bool
	watcher   *podlog.Watcher
	readers   map[podlog.ID]*podlog.Reader
	cancel    context.CancelFunc
	worker    sync.WaitGroup
}

func startLogTailer(logsDir string, console *console) (*logTailer, error) {
	if err := os.MkdirAll(logsDir, 0o700); err != nil {
		return nil, err
	}
	watcher, err := podlog.NewWatcher(logsDir, "")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	tailer := &logTailer{
		logsDir:   logsDir,
		startedAt: time.Now(),
		console:   console,
		useColor:  output.DetectStyle(console.stdout).UseColor,
		watcher:   watcher,
		readers:   map[podlog.ID]*podlog.Reader{},
		cancel:    cancel,
	}
	tailer.worker.Go(func() {
		for {
			if _, err := watcher.Wait(ctx); err != nil {
				return
			}
			tailer.printNewOutput()
		}
	})
	return tailer, nil
}

// Close prints the remaining output and closes all logs.
func (t *logTailer) Close() {
	t.cancel()
	t.worker.Wait()
	t.printNewOutput()
	for _, reader := range t.readers {
		reader.Close()
	}
	_ = t.watcher.Close()
}

// printNewOutput prints the unread lines of all logs. A log that cannot be listed or opened is treated as removed.
func (t *logTailer) printNewOutput() {
	// Open logs are read first, so that the last lines of an old run precede the first lines of a new run.
	for id := range t.readers {
		t.printLog(id)
	}
	names, _ := podlog.ListPods(t.logsDir)
	for _, name := range names {
		ids, _ := podlog.ListLogs(t.logsDir, name)
		for _, id := range ids {
			if t.readers[id] != nil {
				continue
			}
			if reader, err := podlog.OpenReader(t.logsDir, id, podlog.ReadOptions{Since: t.startedAt}); err == nil {
				t.readers[id] = reader
				t.printLog(id)
			}
		}
	}
}

// printLog prints the unread lines of one open log, and closes the log if it has been removed.
func (t *logTailer) printLog(id podlog.ID) {
	reader := t.readers[id]
	for {
		line, err := reader.Next()
		if errors.Is(err, podlog.ErrRemoved) {
			reader.Close()
			delete(t.readers, id)
		}
		if err != nil {
			return
		}
		text := output.EscapeLogLine(strings.TrimSuffix(string(line.Text), "\r"), t.useColor)
		t.console.writeLine(t.console.stdout, t.console.formatLabel(id.Run.Pod, id.Container)+" | "+text)
	}
}
