//go:build !linux

package fsutil

import "io/fs"

// listMountPointsBelow returns nil. A Windows mount point is a reparse point, which is not reported as a directory.
func listMountPointsBelow(string) map[string]bool { return nil }

func getAllocatedBytes(info fs.FileInfo) int64 { return info.Size() }

func isOnSameDevice(_, _ fs.FileInfo) bool { return true }
