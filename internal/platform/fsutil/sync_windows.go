package fsutil

// SyncDir is a no-op. Windows cannot flush a directory, and NTFS journals directory entries.
func SyncDir(string) error { return nil }
