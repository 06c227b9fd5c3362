package fsutil

// A filesystem counts as exhausted below these limits, or below 1% of its capacity if that is less. Writes start to fail
// before the last block or inode is used.
const (
	exhaustedBytes  = 16 << 20
	exhaustedInodes = 64
)

// DescribeDiskFault describes the first filesystem of dirs that is read-only, full or out of inodes. It returns "" if there
// is none. It writes nothing, and skips a directory that it cannot query.
func DescribeDiskFault(dirs ...string) string {
	for _, dir := range dirs {
		space, err := GetDiskSpace(dir)
		if err != nil {
			continue
		}
		if fault := space.describeFault(); fault != "" {
			return "the disk of " + dir + " is " + fault
		}
	}
	return ""
}

func (s DiskSpace) describeFault() string {
	switch {
	case s.ReadOnly:
		return "read-only"
	case isExhausted(s.FreeBytes, s.TotalBytes, exhaustedBytes):
		return "full"
	case isExhausted(s.FreeInodes, s.TotalInodes, exhaustedInodes):
		return "out of inodes"
	}
	return ""
}

// isExhausted is false if total is 0, which a filesystem without a fixed capacity reports.
func isExhausted(free, total, limit int64) bool { return total > 0 && free <= min(limit, total/100) }
