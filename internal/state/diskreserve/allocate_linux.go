package diskreserve

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// allocateFile creates a file that occupies size bytes. It writes no data if the filesystem supports fallocate(2).
func allocateFile(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = unix.Fallocate(int(file.Fd()), 0, 0, size); err != nil {
		_, err = file.Write(make([]byte, size))
	}
	return errors.Join(err, file.Close())
}
