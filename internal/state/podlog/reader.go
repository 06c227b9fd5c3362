package podlog

import (
	"errors"
	"slices"
	"time"
)

// maxLineBytes bounds a Reader's memory. A longer line is returned in Partial pieces of about this size.
const maxLineBytes = 128 << 10

// Line is one line of output.
type Line struct {
	// Time is when the line's first byte was stored.
	Time    time.Time
	Attempt int
	Stream  Stream
	// Text has no newline. It is valid until the Reader's next call.
	Text []byte
	// Partial means that no newline followed: the line exceeded maxLineBytes, or the process exited or paused mid-line.
	Partial bool
}

// Cursor is a position in one log for each stream, and can be stored as JSON. The zero Cursor is the start of the log.
type Cursor [streamCount]int64

// ReadOptions selects lines. The zero value selects all.
type ReadOptions struct {
	// Attempt selects the output of one container attempt. The first attempt is 0.
	Attempt *int
	// Since selects the lines that ended at or after this time.
	Since time.Time
	// Tail starts with this many of the last existing lines.
	Tail *int
	// From resumes at the Cursor of another Reader, and overrides Tail.
	From Cursor
}

// Reader reads one log, and can follow it as it grows. At the end of the log it buffers only partial lines.
type Reader struct {
	scanner    scanner
	opts       ReadOptions
	timestamps timestampCache
	// next is, for each stream, a position at or before the oldest record that has not been returned.
	next         Cursor
	partialLines [streamCount]*Line
}

// OpenReader returns a Reader for the lines of the log id that opts selects.
func OpenReader(root string, id ID, opts ReadOptions) (*Reader, error) {
	from := opts.From
	if from == (Cursor{}) && (opts.Tail != nil || !opts.Since.IsZero()) {
		var err error
		from, err = findStartCursor(root, id, opts)
		if err != nil {
			return nil, err
		}
	}
	return &Reader{scanner: scanner{root: root, id: id, position: slices.Min(from[:])}, opts: opts, next: from}, nil
}

// Next returns the next line. At the end of the log it returns io.EOF, and can be called again after a Watcher reports a
// change. It returns ErrRemoved once the log is deleted and the open segment is exhausted.
func (r *Reader) Next() (Line, error) {
	for {
		rec, size, err := r.scanner.peekRecord()
		if errors.Is(err, errRotatedAway) {
			return r.buildGapNotice(), nil
		}
		if err != nil {
			return Line{}, err
		}
		if line, ok := r.takeInterruptedLine(rec); ok {
			return line, nil
		}
		start := r.scanner.position
		r.scanner.skipBytes(size)
		if start < r.next[rec.stream] || rec.isMarker() || (r.opts.Attempt != nil && rec.attempt != *r.opts.Attempt) {
			continue
		}
		line := Line{
			Time: r.timestamps.parseTimestamp(rec.timestamp), Attempt: rec.attempt, Stream: rec.stream, Text: rec.text, Partial: rec.partial,
		}
		selected := !line.Time.Before(r.opts.Since)
		if partial := r.partialLines[rec.stream]; partial != nil {
			partial.Text = append(partial.Text, rec.text...)
			line.Time = partial.Time
			line.Text = partial.Text
			r.partialLines[rec.stream] = nil
		} else if line.Partial {
			line.Text = slices.Clone(line.Text)
			r.next[rec.stream] = start
		}
		if line.Partial && len(line.Text) < maxLineBytes {
			r.partialLines[rec.stream] = new(line)
		} else if selected {
			return line, nil
		}
	}
}

// takeInterruptedLine returns a buffered partial line if rec terminates it, that is, if rec is a notice or from another attempt.
func (r *Reader) takeInterruptedLine(rec record) (Line, bool) {
	for _, line := range r.partialLines {
		if line != nil && (rec.stream == Notice || rec.attempt != line.Attempt) {
			return r.ReadPartialLine()
		}
	}
	return Line{}, false
}

// buildGapNotice returns the Notice line for records lost to rotation. It discards the partial lines, whose ends were lost.
func (r *Reader) buildGapNotice() Line {
	r.partialLines = [streamCount]*Line{}
	line := Line{Time: time.Now(), Stream: Notice, Text: []byte(errRotatedAway.Error())}
	if rec, _, err := r.scanner.peekRecord(); err == nil {
		line.Time = r.timestamps.parseTimestamp(rec.timestamp)
		line.Attempt = rec.attempt
	}
	return line
}

// ReadPartialLine returns the oldest partial line that Next has buffered, if any. Next then returns only the rest of that
// line. To read everything that was written, call it after io.EOF until it returns false.
func (r *Reader) ReadPartialLine() (Line, bool) {
	stream := Stdout
	if r.partialLines[Stdout] == nil || (r.partialLines[Stderr] != nil && r.next[Stderr] < r.next[Stdout]) {
		stream = Stderr
	}
	line := r.partialLines[stream]
	if line == nil {
		return Line{}, false
	}
	r.partialLines[stream] = nil
	return *line, true
}

// Cursor returns the position after the lines returned so far. A Reader opened from it neither repeats nor skips output.
func (r *Reader) Cursor() Cursor {
	cursor := r.next
	for stream, line := range r.partialLines {
		if line == nil {
			cursor[stream] = max(cursor[stream], r.scanner.position)
		}
	}
	return cursor
}

// Close closes the open segment.
func (r *Reader) Close() {
	r.scanner.releaseBlock()
	r.scanner.file.Close()
}

// HasUnread reports whether the log id has any record after from.
func HasUnread(root string, id ID, from Cursor) bool {
	s := scanner{root: root, id: id, position: slices.Min(from[:])}
	_, _, err := s.peekRecord()
	s.releaseBlock()
	s.file.Close()
	return err == nil || errors.Is(err, errRotatedAway)
}
