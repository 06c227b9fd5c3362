package logs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"berth/internal/state/podlog"
)

// maxBatchLines is the number of lines after which the logs that were at EOF are read again.
const maxBatchLines = 10000

// logMerger prints the lines of several logs in timestamp order.
type logMerger struct {
	logsDir string
	printer *linePrinter
	sources []*logSource
}

// logSource is an open log with one line of lookahead.
type logSource struct {
	id     podlog.ID
	reader *podlog.Reader
	// nextLine has been read but not printed. It is valid only if hasNextLine is true.
	nextLine    podlog.Line
	hasNextLine bool
	// removed is true if the log was deleted and all its complete lines have been read.
	removed bool
}

// readNextLine replaces nextLine. It returns nil at EOF.
func (s *logSource) readNextLine() (err error) {
	s.nextLine, err = s.reader.Next()
	s.hasNextLine = err == nil
	s.removed = errors.Is(err, podlog.ErrRemoved)
	if s.removed {
		s.nextLine, s.hasNextLine = s.reader.ReadPartialLine()
		return nil
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (m *logMerger) hasLog(id podlog.ID) bool {
	return slices.ContainsFunc(m.sources, func(source *logSource) bool { return source.id == id })
}

// addLog opens a log.
func (m *logMerger) addLog(id podlog.ID, opts podlog.ReadOptions) error {
	reader, err := podlog.OpenReader(m.logsDir, id, opts)
	if err != nil {
		return err
	}
	m.printer.addContainer(id.Run.Pod, id.Container)
	m.sources = append(m.sources, &logSource{id: id, reader: reader})
	return nil
}

// printBatch prints up to maxBatchLines complete lines and reports whether more may be available.
func (m *logMerger) printBatch() (more bool, err error) {
	for _, source := range m.sources {
		if !source.hasNextLine {
			err = errors.Join(err, source.readNextLine())
		}
	}
	for range maxBatchLines {
		oldest := m.findOldestSource()
		more = oldest != nil
		if !more || err != nil {
			break
		}
		err = m.printer.printLine(oldest.id, oldest.nextLine)
		if err == nil {
			err = oldest.readNextLine()
		}
	}
	m.closeRemovedSources()
	return more, cmp.Or(err, m.printer.flushOutput())
}

// findOldestSource returns the source whose next line has the earliest timestamp, or nil if no source has a next line.
func (m *logMerger) findOldestSource() *logSource {
	var oldest *logSource
	for _, source := range m.sources {
		if source.hasNextLine && (oldest == nil || source.nextLine.Time.Before(oldest.nextLine.Time)) {
			oldest = source
		}
	}
	return oldest
}

func (m *logMerger) closeRemovedSources() {
	m.sources = slices.DeleteFunc(m.sources, func(source *logSource) bool {
		exhausted := source.removed && !source.hasNextLine
		if exhausted {
			source.reader.Close()
		}
		return exhausted
	})
}

// printPartialLines prints the lines that have no trailing newline yet.
func (m *logMerger) printPartialLines() error {
	for _, source := range m.sources {
		for line, ok := source.reader.ReadPartialLine(); ok; line, ok = source.reader.ReadPartialLine() {
			if err := m.printer.printLine(source.id, line); err != nil {
				return err
			}
		}
	}
	return m.printer.flushOutput()
}

// printRemaining prints all unread output, including partial lines.
func (m *logMerger) printRemaining(ctx context.Context) error {
	for {
		more, err := m.printBatch()
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if !more {
			return m.printPartialLines()
		}
	}
}

// Close closes the printer and all logs.
func (m *logMerger) Close() {
	m.printer.Close()
	for _, source := range m.sources {
		source.reader.Close()
	}
}
