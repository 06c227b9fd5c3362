package podlog

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
)

// ErrRemoved means that a log does not exist or was deleted.
var ErrRemoved = errors.New("the log has been removed")

// errRotatedAway means that rotation deleted records before they were read. The scanner continues after the gap.
var errRotatedAway = errors.New("some output was rotated away before it was read")

// scanner reads a log's records in order, across segments.
type scanner struct {
	root string
	id   ID
	// position is the position of the next record, or 0 for the oldest existing one.
	position int64

	file   *os.File
	base   int64
	block  *[blockSize]byte // returned to blockPool at the end of the log
	unread []byte
}

// peekRecord returns the next record and its size without consuming it. The record is valid until the first peekRecord
// after skipBytes.
func (s *scanner) peekRecord() (record, int, error) {
	for {
		if len(s.unread) == 0 {
			if err := s.fillBuffer(); err != nil {
				s.releaseBlock()
				return record{}, 0, err
			}
		}
		line, _, _ := bytes.Cut(s.unread, []byte{'\n'})
		if r, ok := parseRecord(line); ok {
			return r, len(line) + 1, nil
		}
		s.skipBytes(len(line) + 1)
	}
}

func (s *scanner) skipBytes(size int) {
	s.unread = s.unread[size:]
	s.position += int64(size)
}

// fillBuffer reads more records into unread, and opens the next segment if necessary. It returns io.EOF at the end of the log.
func (s *scanner) fillBuffer() error {
	for {
		if err := s.readBlock(); err != nil || len(s.unread) > 0 {
			return err
		}
		segments, err := s.id.listSegments(s.root)
		if err != nil {
			return err
		}
		// Read again: the writer may have appended to this segment before it created the next one.
		if err := s.readBlock(); err != nil || len(s.unread) > 0 {
			return err
		}
		if len(segments) == 0 {
			return ErrRemoved
		}
		segments = slices.DeleteFunc(segments, func(other segment) bool { return other.base <= s.base })
		if len(segments) == 0 {
			return io.EOF
		}
		for len(segments) > 1 && segments[1].base <= s.position {
			segments = segments[1:]
		}
		if err := s.openSegment(segments[0]); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
}

// readBlock reads the next complete records of the open segment, if any, into unread.
func (s *scanner) readBlock() error {
	if s.file == nil {
		return nil
	}
	if s.block == nil {
		s.block = blockPool.Get().(*[blockSize]byte)
	}
	for {
		n, err := s.file.ReadAt(s.block[:], s.position-s.base)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		s.unread = trimPartialLine(s.block[:n])
		if len(s.unread) > 0 || n < blockSize {
			return nil
		}
		s.position += blockSize // a block without a newline is corrupt, because every record fits in a block
	}
}

func (s *scanner) openSegment(next segment) error {
	file, err := next.openForReading(s.root)
	if err != nil {
		return err
	}
	hasGap := s.position != 0 && s.position < next.base
	s.file.Close()
	s.file = file
	s.base = next.base
	s.position = max(s.position, next.base)
	if hasGap {
		return errRotatedAway
	}
	return nil
}

func (s *scanner) releaseBlock() {
	if s.block != nil {
		blockPool.Put(s.block)
	}
	s.block = nil
	s.unread = nil
}
