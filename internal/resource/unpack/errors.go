package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"syscall"

	"berth/internal/platform/errdefs"
)

// ErrNoSpace indicates that the disk is full, or that extraction would leave less than Limits.ReservedBytes free.
var ErrNoSpace = errors.New("not enough disk space")

// sourceError marks an I/O error from the source reader, as opposed to malformed content.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

type sourceReader struct{ source io.Reader }

func (s sourceReader) Read(p []byte) (int, error) {
	n, err := s.source.Read(p)
	if err != nil && err != io.EOF {
		// Wrap the error, because decoders replace or ignore errors that they recognize, such as io.ErrUnexpectedEOF.
		err = sourceError{err}
	}
	return n, err
}

// entryError is the failure of one entry.
type entryError struct{ error }

func (e entryError) Unwrap() error { return e.error }

// wrapEntryError adds name to err, unless err is that of an earlier entry, which a batch has reported late.
func wrapEntryError(name string, err error) error {
	if _, hasName := errors.AsType[entryError](err); hasName {
		return err
	}
	return entryError{fmt.Errorf("entry %.200q: %w", name, err)}
}

// classifyError marks err as permanent unless its cause is the source reader, the context or the host.
func classifyError(err error) error {
	if source, ok := errors.AsType[sourceError](err); ok {
		return source.error
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("%w: %w", ErrNoSpace, err)
	}
	invalidEntryErrnos := []syscall.Errno{syscall.ENAMETOOLONG, syscall.EINVAL, syscall.ERANGE, syscall.E2BIG}
	if errno, ok := errors.AsType[syscall.Errno](err); ok && !slices.Contains(invalidEntryErrnos, errno) {
		return err
	}
	transientErrors := []error{ErrNoSpace, context.Canceled, context.DeadlineExceeded, fs.ErrPermission}
	if slices.ContainsFunc(transientErrors, func(target error) bool { return errors.Is(err, target) }) {
		return err
	}
	return errdefs.Permanent(err)
}
