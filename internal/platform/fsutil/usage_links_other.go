//go:build !linux && !windows

package fsutil

import "io/fs"

// identifyLinkedFile detects no hard link. Only the agent measures trees, and it does not run on this platform.
func identifyLinkedFile(string, fs.FileInfo) (id fileID, hasOtherLinks bool) { return id, false }
