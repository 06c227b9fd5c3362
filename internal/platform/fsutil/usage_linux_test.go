package fsutil

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/test/testutil"
	"berth/test/testutil/hungfs"
)

func TestUsageMeter_CountsEachFileOnce(t *testing.T) {
	dir := t.TempDir()
	testutil.RunShell(t, dir, `mkdir -p first/excluded second outside
		head -c 10000 /dev/zero >first/file; ln first/file first/link; ln first/file second/link
		head -c 50000 /dev/zero >outside/file; ln -s ../outside first/symlink; cp outside/file first/excluded
		truncate -s 1G second/sparse; mkfifo second/fifo`)
	meter := NewUsageMeter(dir)
	meter.Exclude(filepath.Join(dir, "first/excluded"))
	first := meter.Measure(t.Context(), filepath.Join(dir, "first"))
	testutil.AssertEqual(t, "file bytes of the first tree", first.FileBytes, 10000)
	testutil.AssertEqual(t, "inodes of the first tree", first.InodeCount, 3)
	second := meter.Measure(t.Context(), filepath.Join(dir, "second"))
	testutil.AssertEqual(t, "file bytes of the second tree", second.FileBytes, 1<<30)
	testutil.AssertEqual(t, "the sparse file takes space", second.AllocatedBytes > 1<<20, false)
	testutil.AssertEqual(t, "incomplete", first.Add(second).IsIncomplete, false)
	testutil.AssertEqual(t, "excluded tree", meter.Measure(t.Context(), filepath.Join(dir, "first/excluded")).FileBytes, 50000)
	testutil.AssertEqual(t, "missing tree", meter.Measure(t.Context(), filepath.Join(dir, "missing")), TreeUsage{})
}

func TestUsageMeter_DoesNotTouchMounts(t *testing.T) {
	dir := t.TempDir()
	testutil.RunShell(t, dir, `mkdir -p tree/hung "tree/bind dir" tree/late outside; echo data >outside/file; touch tree/file
		mount --bind outside "tree/bind dir"; mount --bind outside/file tree/file`)
	t.Cleanup(func() { testutil.RunShell(t, dir, `umount "tree/bind dir" tree/file tree/late`) })
	hungfs.Mount(t, filepath.Join(dir, "tree/hung"))
	meter := NewUsageMeter(dir)
	testutil.RunShell(t, dir, "mount -t tmpfs late tree/late; echo data >tree/late/file")
	testutil.AssertEqual(t, "inodes", meter.Measure(t.Context(), filepath.Join(dir, "tree")).InodeCount, 1)
	testutil.AssertEqual(t, "mount point", meter.Measure(t.Context(), filepath.Join(dir, "tree/hung")), TreeUsage{})
}

func TestUsageMeter_Incomplete(t *testing.T) {
	dir := t.TempDir()
	testutil.RequireNoError(t, os.MkdirAll(filepath.Join(dir, strings.Repeat("d/", maxTreeDepth+1)), 0o700))
	testutil.AssertEqual(t, "deep tree", MeasureTree(dir).IsIncomplete, true)
	testutil.AssertEqual(t, "tree within the limit", MeasureTree(filepath.Join(dir, "d/d")).IsIncomplete, false)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	usage := NewUsageMeter(dir).Measure(ctx, dir)
	testutil.AssertEqual(t, "canceled walk has stopped", usage.IsIncomplete && usage.InodeCount == 1, true)
}
