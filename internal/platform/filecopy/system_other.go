//go:build !linux

package filecopy

import (
	"errors"
	"io/fs"
	"os"
	"time"
)

type fileID struct{}

// getFileID reports no links, so each hard link becomes a separate file.
func getFileID(fs.FileInfo) (id fileID, hasLinks bool) { return fileID{}, false }

// setFileMode skips a directory, whose read-only attribute has no effect on Windows.
func setFileMode(file *os.File, mode fs.FileMode) error {
	if mode.IsDir() {
		return nil
	}
	return file.Chmod(mode)
}

func createFIFO(*os.Root, string, fs.FileMode) error {
	return errors.New("a FIFO can be created only on Linux")
}

func setLinkTime(*os.Root, string, time.Time) error { return nil }
