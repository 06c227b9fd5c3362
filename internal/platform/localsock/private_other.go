//go:build !windows

package localsock

import "os"

// createPrivateFile creates a new file that only its owner and root can open.
func createPrivateFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}
