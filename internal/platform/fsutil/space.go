package fsutil

// DiskSpace is the capacity of a filesystem.
type DiskSpace struct {
	// FreeBytes excludes the blocks that are reserved for root.
	FreeBytes, TotalBytes int64
	// LowOnInodes is true if the filesystem has almost no free inodes.
	LowOnInodes bool
	// TotalInodes is 0 if the filesystem has no fixed number of inodes.
	FreeInodes, TotalInodes int64
	ReadOnly                bool
}
