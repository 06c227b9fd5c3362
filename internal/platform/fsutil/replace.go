package fsutil

import (
	"os"
	"path/filepath"
)

// ReplaceFile atomically replaces path with a file of mode 0600. It does not fsync, so use it only for data that need not
// survive a reboot. Calls for the same path must not be concurrent. A crash can leave the temporary file .NAME behind.
func ReplaceFile(path string, data []byte) error {
	tempPath := filepath.Join(filepath.Dir(path), "."+filepath.Base(path))
	if err := os.WriteFile(tempPath, data, 0o600); err != nil {
		return err
	}
	return os.Rename(tempPath, path)
}
