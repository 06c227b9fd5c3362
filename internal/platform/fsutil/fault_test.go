package fsutil

import "testing"

func TestDiskSpace_DescribeFault(t *testing.T) {
	const gib = 1 << 30
	for _, test := range []struct {
		space    DiskSpace
		expected string
	}{
		{DiskSpace{FreeBytes: 100 << 20, TotalBytes: 1000 * gib, FreeInodes: 65, TotalInodes: 1 << 20}, ""},
		{DiskSpace{FreeBytes: 1 << 20, TotalBytes: 10 * gib}, "full"},
		{DiskSpace{FreeBytes: 1 << 20, TotalBytes: 8 << 20}, ""},
		{DiskSpace{TotalBytes: 8 << 20}, "full"},
		{DiskSpace{FreeBytes: gib, TotalBytes: gib, FreeInodes: 3, TotalInodes: 1 << 20}, "out of inodes"},
		{DiskSpace{FreeBytes: gib, TotalBytes: gib, ReadOnly: true}, "read-only"},
		{DiskSpace{}, ""},
	} {
		if actual := test.space.describeFault(); actual != test.expected {
			t.Errorf("%+v: expected %q, got %q", test.space, test.expected, actual)
		}
	}
}
