//go:build !linux

package images

import "errors"

// WithStoredImage returns errors.ErrUnsupported, because images are mounted only on Linux.
func (m *Module) WithStoredImage(_, _ string, _ func() error) error { return errors.ErrUnsupported }
