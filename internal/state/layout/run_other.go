//go:build !linux && !windows

package layout

import (
	"os"
	"path/filepath"
)

func makeRunDir(l Layout) (string, error) {
	dir := filepath.Join(l.StateDir, "run")
	return dir, os.MkdirAll(dir, 0o700)
}
