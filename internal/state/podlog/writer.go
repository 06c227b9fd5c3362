package podlog

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"berth/internal/pod"
)

const (
	// segmentsPerLog determines the fraction of a log that one rotation deletes.
	segmentsPerLog = 8
	minSegmentSize = 512
)

// blockPool provides buffers for the duration of a read or write, so that an idle Writer or Reader holds none.
var blockPool = sync.Pool{New: func() any { return new([blockSize]byte) }}

// Writer writes one container's log. It is safe for concurrent use and buffers no output between calls. Its methods return
// no errors: output that cannot be written is dropped, and a Notice line reports that once writing succeeds again.
type Writer struct {
	root        string
	segmentSize int

	mu           sync.Mutex
	segment      segment
	file         *os.File // nil until the log can be opened
	size         int
	attempt      int
	closed       bool
	droppedCount int // records dropped since the last successful write
	lastErr      error
}

// NewWriter opens the log of container in run for appending. The total size of its segments never exceeds
// max(maxBytes, 4 KiB).
func NewWriter(root string, run pod.RunID, container string, maxBytes int64) *Writer {
	w := &Writer{
		root:        root,
		segmentSize: int(max(maxBytes/segmentsPerLog, minSegmentSize)),
		segment:     segment{ID: ID{run, container}},
	}
	w.attempt, _ = ReadLatestAttempt(root, w.segment.ID) // a new log starts at attempt 0
	w.lastErr = w.openLatestSegment()                    // after a failure, each write retries
	return w
}

// SetAttempt sets the attempt number of subsequent output. It is idempotent.
func (w *Writer) SetAttempt(attempt int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if attempt != w.attempt {
		w.attempt = attempt
		w.writeNotice()
	}
}

// Write appends chunk to stream. chunk may start and end in the middle of a line.
func (w *Writer) Write(stream Stream, chunk []byte) {
	block := blockPool.Get().(*[blockSize]byte)
	defer blockPool.Put(block)
	w.mu.Lock()
	defer w.mu.Unlock()

	header := appendHeader(make([]byte, 0, 64), time.Now(), w.attempt, stream)
	textLimit := min(maxRecordTextBytes, w.segmentSize/2)
	batchLimit := min(blockSize, w.segmentSize)
	batch := block[:0]
	for len(chunk) > 0 {
		text, _, hasNewline := bytes.Cut(chunk[:min(len(chunk), textLimit)], []byte{'\n'})
		chunk = chunk[len(text):]
		if hasNewline {
			chunk = chunk[1:]
		}
		if len(batch)+len(header)+len(" F \n")+len(text) > batchLimit {
			w.writeBatch(batch)
			batch = batch[:0]
		}
		batch = appendRecord(batch, header, text, !hasNewline)
	}
	if len(batch) > 0 {
		w.writeBatch(batch)
	}
}

// Close terminates any partial line and closes the segment. Later output is discarded.
func (w *Writer) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writeNotice()
	w.closed = true
	w.file.Close()
}

func (w *Writer) writeBatch(batch []byte) {
	if w.droppedCount > 0 {
		w.writeNotice()
	}
	if w.droppedCount == 0 {
		batch = w.appendRecords(batch)
	}
	w.droppedCount += bytes.Count(batch, []byte{'\n'})
}

// writeNotice writes a Notice record. It reports the dropped output, or is a marker if there is none.
func (w *Writer) writeNotice() {
	var text []byte
	if w.droppedCount > 0 {
		text = fmt.Appendf(nil, "%d lines of output were dropped: %.300q", w.droppedCount, w.lastErr)
	}
	header := appendHeader(nil, time.Now(), w.attempt, Notice)
	if len(w.appendRecords(appendRecord(nil, header, text, false))) == 0 {
		w.droppedCount = 0
	}
}

// appendRecords writes batch to the current segment, and returns the records that were not written.
func (w *Writer) appendRecords(batch []byte) []byte {
	if w.closed {
		return nil
	}
	if err := w.rotateIfFull(len(batch)); err != nil {
		w.lastErr = err
		return batch
	}
	n, err := w.file.Write(batch)
	if err != nil {
		n = len(trimPartialLine(batch[:n]))
		w.lastErr = err
		w.file.Close()
		w.file = nil // reopening truncates the torn record
	}
	w.size += n
	return batch[n:]
}

// rotateIfFull ensures that a segment is open and has space for batchSize more bytes.
func (w *Writer) rotateIfFull(batchSize int) error {
	if w.file == nil {
		if err := w.openLatestSegment(); err != nil {
			return err
		}
	}
	if w.size == 0 || w.size+batchSize <= w.segmentSize {
		return nil
	}
	// Delete before creating, so that the size limit always holds and a full disk regains space.
	segments, err := w.segment.listSegments(w.root)
	if err != nil {
		return err
	}
	end := w.segment.base + int64(w.size)
	for _, old := range segments {
		if old != w.segment && end-old.base > int64(w.segmentSize)*(segmentsPerLog-1) {
			os.Remove(old.formatPath(w.root)) // a failure is retried at the next rotation
		}
	}
	return w.switchSegment(segment{w.segment.ID, end})
}

// openLatestSegment opens the newest segment, or creates the first one.
func (w *Writer) openLatestSegment() error {
	segments, err := w.segment.listSegments(w.root)
	if err != nil {
		return err
	}
	if len(segments) > 0 {
		return w.switchSegment(segments[len(segments)-1])
	}
	// The first position is the current time in nanoseconds, so a Cursor from a deleted log with the same ID skips nothing.
	return w.switchSegment(segment{w.segment.ID, time.Now().UnixNano()})
}

// switchSegment makes s the current segment, and positions the file after its last complete record.
func (w *Writer) switchSegment(s segment) error {
	if err := os.MkdirAll(getPodDir(w.root, s.Run.Pod), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(s.formatPath(w.root), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	size, err := findIntactSize(file)
	if err == nil {
		_, err = file.Seek(size, io.SeekStart)
	}
	if err != nil {
		file.Close()
		return err
	}
	// Readers ignore a torn record, so a failure is acceptable. Truncate only if needed: on ext4, truncating to zero length
	// forces a flush at close.
	if info, err := file.Stat(); err == nil && info.Size() > size {
		_ = file.Truncate(size)
	}
	w.file.Close()
	w.segment = s
	w.file = file
	w.size = int(size)
	return nil
}
