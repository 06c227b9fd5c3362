package podlog

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
)

// findIntactSize returns the length of file up to and including its last newline.
func findIntactSize(file *os.File) (int64, error) {
	end, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	var buf [4 << 10]byte
	for end > 0 {
		start := max(0, end-int64(len(buf)))
		n, err := file.ReadAt(buf[:end-start], start)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if whole := len(trimPartialLine(buf[:n])); whole > 0 {
			return start + int64(whole), nil
		}
		end = start
	}
	return 0, nil
}

// A recordVisitor receives a record with its start and end positions in the log, and returns false to stop the scan.
type recordVisitor func(r record, start, end int64) bool

// scanBackward visits the records of the log id from newest to oldest.
func scanBackward(root string, id ID, visit recordVisitor) error {
	segments, err := id.listSegments(root)
	if err != nil {
		return err
	}
	for _, s := range slices.Backward(segments) {
		more, err := s.scanBackward(root, visit)
		if errors.Is(err, fs.ErrNotExist) { // rotation has deleted this segment and all older ones
			return nil
		}
		if err != nil || !more {
			return err
		}
	}
	return nil
}

func (s segment) scanBackward(root string, visit recordVisitor) (more bool, err error) {
	file, err := s.openForReading(root)
	if err != nil {
		return false, err
	}
	defer file.Close()
	end, err := findIntactSize(file)
	if err != nil {
		return false, err
	}
	block := blockPool.Get().(*[blockSize]byte)
	defer blockPool.Put(block)
	for end > 0 {
		offset := max(0, end-blockSize)
		buf := block[:end-offset]
		if _, err := file.ReadAt(buf, offset); err != nil {
			return false, err
		}
		for len(buf) > 0 {
			start := len(trimPartialLine(buf[:len(buf)-1]))
			if start == 0 && offset > 0 && len(buf) < blockSize {
				break // this record starts in the preceding block
			}
			r, ok := parseRecord(buf[start : len(buf)-1])
			if ok && !visit(r, s.base+offset+int64(start), s.base+offset+int64(len(buf))) {
				return false, nil
			}
			buf = buf[:start]
		}
		end = offset + int64(len(buf))
	}
	return true, nil
}

// ReadLatestAttempt returns the attempt number of the newest record, even if that attempt has written no output.
func ReadLatestAttempt(root string, id ID) (attempt int, err error) {
	err = scanBackward(root, id, func(r record, _, _ int64) bool {
		attempt = r.attempt
		return false
	})
	return attempt, err
}

// maxLookbackBytes limits the search for the start of the oldest selected line, whose records can be separated by output of
// other streams.
const maxLookbackBytes = 1 << 20

// findStartCursor returns the position of the first lines that opts selects. It reads little more than the selected lines.
func findStartCursor(root string, id ID, opts ReadOptions) (Cursor, error) {
	var (
		cursor       Cursor
		timestamps   timestampCache
		lineCount    int
		oldestStart  int64             // the start of the oldest selected record
		mayContinue  [streamCount]bool // the stream's oldest selected line may start in an earlier record
		limitReached bool              // opts excludes all older lines
	)
	err := scanBackward(root, id, func(r record, start, end int64) bool {
		if oldestStart == 0 {
			cursor = Cursor{end, end, end}
			oldestStart = end
		}
		if opts.Attempt != nil && r.attempt != *opts.Attempt {
			return r.attempt > *opts.Attempt
		}
		if r.stream == Notice {
			mayContinue = [streamCount]bool{}
		}
		isSameLine := r.partial && mayContinue[r.stream]
		if !isSameLine && !r.isMarker() {
			tailReached := opts.Tail != nil && lineCount >= *opts.Tail
			limitReached = limitReached || tailReached || timestamps.parseTimestamp(r.timestamp).Before(opts.Since)
			mayContinue[r.stream] = !limitReached
			lineCount++
		}
		if mayContinue[r.stream] {
			cursor[r.stream] = start
			oldestStart = start
		}
		return !limitReached || ((mayContinue[Stdout] || mayContinue[Stderr]) && oldestStart-start < maxLookbackBytes)
	})
	return cursor, err
}
