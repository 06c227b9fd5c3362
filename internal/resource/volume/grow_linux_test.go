package volume

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"berth/internal/pod"
	"berth/test/testutil"
)

const waitTimeout = time.Minute

// startWatch runs WatchRun until the test ends, and returns its Manager.
func (f *fixture) startWatch(req MountRequest) *Manager {
	m := f.newManager()
	ctx, cancel := context.WithCancel(f.Context())
	result := make(chan error)
	go func() { result <- m.WatchRun(ctx, req.Run, req.Spec) }()
	f.Cleanup(func() {
		cancel()
		testutil.RequireNoError(f, <-result)
	})
	return m
}

func checkCapacity(dir string, minBytes uint64) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil || stat.Blocks*uint64(stat.Bsize) >= minBytes {
		return err
	}
	return fmt.Errorf("%s has %d blocks of %d bytes, expected at least %d bytes", dir, stat.Blocks, stat.Bsize, minBytes)
}

func enlargeDisk(f *fixture, dir, size string) {
	testutil.RunShell(f, dir, "truncate -s "+size+" img; losetup --set-capacity "+dataDevice)
}

func TestDisk_Growth(t *testing.T) {
	for name, test := range map[string]struct {
		fsType, script string
		partition      int
	}{
		"ext4":        {"ext4", "true", 0},
		"xfs":         {"xfs", "true", 0},
		"ext4 on dos": {"ext4", partitionScript, 2},
		"xfs on gpt":  {"xfs", `printf 'label: gpt\n,8M\n,\n' | sfdisk img`, 2},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			dir := f.attachDisk("truncate -s 320M img; "+test.script, false)
			req := f.newDiskRequest(1, test.partition, false)
			req.Spec.Volumes[0].Disk.FSType = test.fsType
			testutil.RunShell(f, f.prepareSource(req), "echo kept >f")
			f.releaseRun(req)

			enlargeDisk(f, dir, "640M")
			testutil.RequireNoError(f, checkCapacity(f.prepareSource(req), 500<<20))

			// The second enlargement is found through a uevent, because the watcher has already seen the first.
			m := f.startWatch(req)
			for _, sizeMiB := range []uint64{960, 1280} {
				enlargeDisk(f, dir, fmt.Sprint(sizeMiB, "M"))
				testutil.WaitUntil(f, waitTimeout, func() error {
					// An online resize of ext4 needs CAP_SYS_RESOURCE, which not every test machine has.
					warnings := strings.Join(m.ListWarnings(req.Run), "")
					if test.fsType == "ext4" && !hasResourceCapability() && strings.Contains(warnings, "at the next mount") {
						return nil
					}
					return checkCapacity(dataDir, (sizeMiB-150)<<20)
				})
			}
			f.assertOutput(dataDir, "cat f", "kept")
		})
	}
}

func hasResourceCapability() bool {
	var data [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0])
	return err == nil && data[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}

func TestDisk_GrowsOnlyLastWritablePartition(t *testing.T) {
	f := newFixture(t)
	dir := f.attachDisk(partitionScript, false)
	writer := f.newDiskRequest(1, 2, false)
	f.prepareMounts(writer)
	f.releaseRun(writer)
	enlargeDisk(f, dir, "100M")
	before := testutil.RunShell(f, dir, "sfdisk --dump img")
	f.prepareMounts(f.newDiskRequest(2, 1, false))
	f.prepareMounts(f.newDiskRequest(3, 2, true))
	testutil.RequireNoError(f, f.newManager().growMountedDisk(t.Context(), pod.Disk{Name: "data", Partition: 2, FSType: "ext4"}))
	f.assertOutput(dir, "sfdisk --dump img", before)
}
