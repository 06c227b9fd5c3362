// Package errdefs defines error classes that callers test for instead of matching message text.
package errdefs

import "errors"

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks err as an error that a retry cannot resolve, without changing its text. The reconciler rejects a
// manifest that causes one instead of retrying it. Permanent returns nil if err is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// IsPermanent reports whether Permanent marked err or an error that it wraps.
func IsPermanent(err error) bool {
	_, found := errors.AsType[permanentError](err)
	return found
}
