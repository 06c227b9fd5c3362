package fsutil

import (
	"os"

	"golang.org/x/sys/windows"
)

// GetDiskSpace returns the capacity of the filesystem that contains dir.
func GetDiskSpace(dir string) (DiskSpace, error) {
	var free, total uint64
	name, err := windows.UTF16PtrFromString(dir)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, &total, nil)
	}
	if err != nil {
		return DiskSpace{}, &os.PathError{Op: "GetDiskFreeSpaceEx", Path: dir, Err: err}
	}
	return DiskSpace{FreeBytes: int64(free), TotalBytes: int64(total), ReadOnly: isReadOnlyVolume(name)}, nil
}

// isReadOnlyVolume returns false if the volume that contains path cannot be queried.
func isReadOnlyVolume(path *uint16) bool {
	var root [windows.MAX_PATH + 1]uint16
	if windows.GetVolumePathName(path, &root[0], uint32(len(root))) != nil {
		return false
	}
	var flags uint32
	return windows.GetVolumeInformation(&root[0], nil, 0, nil, nil, &flags, nil, 0) == nil && flags&windows.FILE_READ_ONLY_VOLUME != 0
}
