package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"berth/internal/platform/httpclient"
	"berth/internal/platform/syncutil"
)

const (
	// maxFailures limits the consecutive failures without a new byte. The delays between them add up to 3 s.
	maxFailures       = 6
	firstFailureDelay = 200 * time.Millisecond
	// stallWeight is how many failures a stalled response counts as, because it has already taken a long time.
	stallWeight = 3
)

// stream reads one range of a resource over one connection at a time.
type stream struct {
	resource *resource
	// offset is that of the next byte. end is -1 if the size is unknown.
	offset, end int64
	// body is nil between connections.
	body         io.ReadCloser
	failureCount int
}

// readResuming is like Read, and continues on a new connection after a failure.
func (s *stream) readResuming(ctx context.Context, p []byte) (int, error) {
	for {
		n, err := s.readOnce(ctx, p)
		if n > 0 {
			s.failureCount = 0
		}
		if err == nil || errors.Is(err, io.EOF) {
			return n, err
		}
		s.closeBody()
		s.failureCount++
		if errors.Is(err, httpclient.ErrStalled) {
			s.failureCount += stallWeight - 1
		}
		isFinal := errors.Is(err, errRangeIgnored) || errors.Is(err, errContentChanged) || ctx.Err() != nil
		if isFinal || !s.resource.allowsRanges || s.failureCount >= maxFailures {
			return n, s.describeFailure(err)
		}
		if n > 0 {
			return n, nil
		}
		if s.failureCount > 1 {
			syncutil.Sleep(ctx, firstFailureDelay<<(s.failureCount-2))
		}
	}
}

func (s *stream) readOnce(ctx context.Context, p []byte) (n int, err error) {
	if s.offset == s.end {
		return 0, io.EOF
	}
	if s.body == nil {
		if s.body, err = s.resource.openRange(ctx, s.offset, s.end); err != nil {
			if errors.Is(err, io.EOF) { // The connection was closed, which is not the end of the content.
				err = io.ErrUnexpectedEOF
			}
			return 0, fmt.Errorf("resume at byte %d: %w", s.offset, err)
		}
	}
	if s.end >= 0 {
		p = p[:min(int64(len(p)), s.end-s.offset)]
	}
	n, err = s.body.Read(p)
	s.offset += int64(n)
	if errors.Is(err, io.EOF) && s.offset < s.end {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (s *stream) describeFailure(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("download truncated after %d bytes", s.offset) // Decoders would mistake the original error for bad content.
	}
	return err
}

func (s *stream) closeBody() {
	if s.body != nil {
		s.body.Close()
		s.body = nil
	}
}
