package podlog

import (
	"bytes"
	"strconv"
	"time"
)

// Stream is the origin of a line. Its values index a Cursor, which is stored, so they must not change.
type Stream uint8

// The streams. Notice carries Berth's own messages about the log.
const (
	Stdout Stream = iota
	Stderr
	Notice
	streamCount
)

// String returns the stream's name in segment files.
func (s Stream) String() string { return [streamCount]string{"stdout", "stderr", "notice"}[s] }

const (
	timeLayout = "2006-01-02T15:04:05.000000000Z"
	// maxRecordTextBytes limits a record's text, so that every record fits in a block.
	maxRecordTextBytes = 16 << 10
	// blockSize is the unit of reading and writing.
	blockSize = 64 << 10
)

// A record is one line of a segment: "TIME ATTEMPT STREAM F|P TEXT". P marks text that was not followed by a newline. A Notice
// record terminates the partial lines of the other streams. A Notice without text is a marker, and has no other effect.
type record struct {
	timestamp []byte
	attempt   int
	stream    Stream
	partial   bool
	text      []byte
}

// appendHeader appends the prefix that all records of one write share.
func appendHeader(buf []byte, now time.Time, attempt int, stream Stream) []byte {
	buf = append(now.UTC().AppendFormat(buf, timeLayout), ' ')
	buf = append(strconv.AppendInt(buf, int64(attempt), 10), ' ')
	return append(buf, stream.String()...)
}

func appendRecord(buf, header, text []byte, partial bool) []byte {
	flag := " F "
	if partial {
		flag = " P "
	}
	buf = append(buf, header...)
	buf = append(buf, flag...)
	buf = append(buf, text...)
	return append(buf, '\n')
}

// parseRecord parses line, which excludes the newline. ok is false for a corrupt record, as a power failure can leave.
func parseRecord(line []byte) (r record, ok bool) {
	const stampEnd = len(timeLayout)
	if len(line) <= stampEnd || line[stampEnd-1] != 'Z' || line[stampEnd] != ' ' {
		return r, false
	}
	r.timestamp = line[:stampEnd]
	number, rest, _ := bytes.Cut(line[stampEnd+1:], []byte{' '})
	name, rest, _ := bytes.Cut(rest, []byte{' '})
	for r.stream < streamCount && r.stream.String() != string(name) {
		r.stream++
	}
	var err error
	r.attempt, err = strconv.Atoi(string(number))
	if err != nil || r.stream == streamCount || len(rest) < 2 || (rest[0] != 'F' && rest[0] != 'P') || rest[1] != ' ' {
		return r, false
	}
	r.partial = rest[0] == 'P'
	r.text = rest[2:]
	return r, true
}

func (r record) isMarker() bool { return r.stream == Notice && len(r.text) == 0 }

// timestampCache avoids parsing the same timestamp again for each record of one write.
type timestampCache struct {
	timestamp string
	time      time.Time
}

func (c *timestampCache) parseTimestamp(timestamp []byte) time.Time {
	if c.timestamp != string(timestamp) {
		c.timestamp = string(timestamp)
		if t, err := time.Parse(time.RFC3339Nano, c.timestamp); err == nil { // a corrupt timestamp reuses the previous time
			c.time = t
		}
	}
	return c.time
}

// trimPartialLine returns b up to and including its last newline.
func trimPartialLine(b []byte) []byte { return b[:bytes.LastIndexByte(b, '\n')+1] }
