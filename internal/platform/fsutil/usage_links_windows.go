package fsutil

import (
	"io/fs"

	"golang.org/x/sys/windows"
)

// identifyLinkedFile returns the ID of the file at path, and whether it has more than one hard link. It requests no access to
// the file, so it causes no sharing violation.
func identifyLinkedFile(path string, info fs.FileInfo) (id fileID, hasOtherLinks bool) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil || !info.Mode().IsRegular() {
		return id, false
	}
	const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	file, err := windows.CreateFile(name, 0, shareAll, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_OPEN_REPARSE_POINT, 0)
	if err != nil {
		return id, false
	}
	defer windows.CloseHandle(file)
	var details windows.ByHandleFileInformation
	err = windows.GetFileInformationByHandle(file, &details)
	id = fileID{device: uint64(details.VolumeSerialNumber), inode: uint64(details.FileIndexHigh)<<32 | uint64(details.FileIndexLow)}
	return id, err == nil && details.NumberOfLinks > 1
}
