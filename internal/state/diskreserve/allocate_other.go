//go:build !linux

package diskreserve

import "os"

// allocateFile creates a file that occupies size bytes.
func allocateFile(path string, size int64) error {
	return os.WriteFile(path, make([]byte, size), 0o600)
}
