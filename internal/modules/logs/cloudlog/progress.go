package cloudlog

import (
	"os"
	"time"

	"berth/internal/platform/fsutil"
	"berth/internal/state/podlog"
)

// logSource identifies a log on disk: a container's output, or a pod's events.
type logSource struct {
	podlog.ID
	Events bool `json:"events,omitempty"`
}

// progress records the export position of each log. Its file exists only while the export is enabled.
type progress struct {
	// since is when the export was enabled. Older lines are never exported.
	since   time.Time
	cursors map[logSource]podlog.Cursor
}

type storedProgress struct {
	Since time.Time      `json:"since"`
	Logs  []storedCursor `json:"logs"`
}

type storedCursor struct {
	logSource
	Cursor podlog.Cursor `json:"cursor"`
}

// loadProgress reads the file at path. If it is missing or corrupt, as after a power failure, the export starts at since.
func loadProgress(path string, since time.Time) progress {
	stored, err := fsutil.ReadJSON[storedProgress](path)
	if err != nil {
		stored.Since = since
	}
	p := progress{since: stored.Since, cursors: map[logSource]podlog.Cursor{}}
	for _, log := range stored.Logs {
		p.cursors[log.logSource] = log.Cursor
	}
	return p
}

// saveToFile replaces the file at path without fsync. A stale file only causes some entries to be resent.
func (p progress) saveToFile(path string) error {
	stored := storedProgress{Since: p.since}
	for source, cursor := range p.cursors {
		stored.Logs = append(stored.Logs, storedCursor{source, cursor})
	}
	return fsutil.ReplaceJSON(path, stored)
}

// DeleteProgress deletes ProgressFile, so that the lines written while the export is disabled are never exported.
func (e *Exporter) DeleteProgress() error { return fsutil.RemoveAll(e.ProgressFile) }

func (e *Exporter) hasProgressFile() bool {
	_, err := os.Lstat(e.ProgressFile)
	return err == nil
}
