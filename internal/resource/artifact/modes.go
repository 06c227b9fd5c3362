package artifact

import (
	"io/fs"
	"os"
	"path/filepath"

	"berth/internal/resource/unpack"
)

// selectOwner returns the owner of the extracted files. A read-only installation is owned by root and the user's group.
func selectOwner(req InstallRequest) *unpack.Owner {
	switch {
	case req.Owner == nil:
		return nil
	case req.ReadOnly:
		return &unpack.Owner{GID: int(req.Owner.GID)}
	}
	return &unpack.Owner{UID: int(req.Owner.UID), GID: int(req.Owner.GID)}
}

// normalizeModes clears the group and other write bits below dir and returns the total size. For a read-only installation
// it also copies the owner's read and execute bits to the group. No other user can access dir yet, so there is no race.
func normalizeModes(dir string, req InstallRequest) (bytes int64, err error) {
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type()&fs.ModeSymlink != 0 {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		bytes += info.Size()
		mode := info.Mode() &^ groupOtherWriteBits
		if req.Owner != nil && req.ReadOnly {
			mode |= mode & 0o500 >> 3
		}
		if mode == info.Mode() {
			return nil
		}
		return os.Chmod(path, mode)
	})
	return bytes, err
}
