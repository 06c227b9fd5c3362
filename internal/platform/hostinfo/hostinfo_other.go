//go:build !linux && !windows

package hostinfo

import (
	"errors"
	"fmt"
	"runtime"
)

// ReadBootID returns an error, because only the command line runs on this system.
func ReadBootID() (string, error) {
	return "", fmt.Errorf("pods run only on Linux and Windows, not on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}
