package volume

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"sync"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/loopdev"
)

const (
	dataDevice = loopdev.Device
	dataDir    = DiskMountRoot + "/data"
)

// attachDisk attaches a loop device as the disk "data". script initializes its zero-filled backing file "img". It returns
// the directory of that file.
func (f *fixture) attachDisk(script string, readOnly bool) string {
	f.Helper()
	dir := f.TempDir()
	var flags []string
	if readOnly {
		flags = append(flags, "--read-only")
	}
	loopdev.Attach(f, dir, script, flags...)
	f.Cleanup(func() {
		runs, _ := f.newManager().ListRuns() // The cleanup of newFixture reports errors.
		for _, run := range runs {
			_ = f.newManager().Release(run)
		}
	})
	f.attached = []AttachedDisk{{DeviceName: "boot"}, {DeviceName: "data", ReadOnly: readOnly}}
	return dir
}

func (f *fixture) newDiskRequest(runNumber, partition int, readOnly bool) MountRequest {
	disk := &pod.Disk{Name: "data", Partition: partition, FSType: "ext4"}
	return f.newRequest(runNumber, pod.Volume{Disk: disk}, pod.Mount{ReadOnly: readOnly})
}

const (
	ext4WithFileScript = "mkdir seed; echo hello >seed/f; mkfs.ext4 -q -d seed img"
	partitionScript    = `printf ',8M\n,\n' | sfdisk img`
	mountIDScript      = "findmnt -no id " + dataDir + " || true"
)

func TestDisk_FormattedOnceAndShared(t *testing.T) {
	f := newFixture(t)
	old, next := f.newDiskRequest(1, 0, false), f.newDiskRequest(2, 0, false)
	f.assertError(old, false, "no disk is attached")
	f.attached = []AttachedDisk{{DeviceName: "data"}}
	f.assertError(old, false, "disk is attached, but")
	f.attachDisk("true", false)
	f.assertError(f.newDiskRequest(1, 0, true), true, "is not formatted")

	f.assertOutput(f.prepareSource(old), "echo kept >f; pwd", dataDir)
	id := testutil.RunShell(f, "/", mountIDScript)
	f.prepareMounts(next)
	f.releaseRun(old)
	f.assertOutput("/", mountIDScript, id)
	f.releaseRun(next)
	f.assertOutput("/", mountIDScript, "")
	f.assertOutput(f.prepareSource(f.newDiskRequest(3, 0, false)), "cat f", "kept")
}

func TestDisk_LostClaim(t *testing.T) {
	f := newFixture(t)
	f.attachDisk("true", false)
	first, second, third := f.newDiskRequest(1, 0, false), f.newDiskRequest(2, 0, false), f.newDiskRequest(3, 0, false)
	deleteClaim := func(req MountRequest) {
		testutil.RequireNoError(t, os.Remove(f.newManager().subdirectoryPath(req.Run, subdirDisks)+"/data.0"))
	}
	f.assertOutput(f.prepareSource(first), "echo kept >f", "")
	f.prepareMounts(second)
	deleteClaim(second)
	f.releaseRun(first)
	f.activateRun(second)
	f.assertOutput(dataDir, "cat f", "kept")

	f.prepareMounts(third)
	deleteClaim(third)
	f.newManager().RestoreClaims(third.Run, third.Spec)
	f.releaseRun(second)
	f.assertOutput(dataDir, "cat f", "kept")
	f.releaseRun(third)
	f.newManager().RestoreClaims(third.Run, third.Spec)
	f.assertOutput("/", mountIDScript, "")
	testutil.AssertEqual(t, "remaining runs", len(testutil.MustGet(f.newManager().ListRuns())), 0)
}

func TestDisk_ConcurrentPods(t *testing.T) {
	f := newFixture(t)
	f.attachDisk("true", false)
	m := f.newManager()
	var pods sync.WaitGroup
	for runNumber := range 6 {
		req := f.newDiskRequest(runNumber+1, 0, false)
		pods.Go(func() {
			for range 3 {
				if _, err := m.PrepareMounts(t.Context(), req); err != nil {
					t.Error(err)
				} else if _, err := os.Stat(dataDir + "/lost+found"); err != nil {
					t.Error(err)
				}
				if err := m.Release(req.Run); err != nil {
					t.Error(err)
				}
			}
		})
	}
	pods.Wait()
	f.assertOutput("/", mountIDScript, "")
}

func TestDisk_ExistingDataNotModified(t *testing.T) {
	writeByte := func(offset string) string { return "printf x | dd of=img bs=1 conv=notrunc seek=" + offset }
	for name, test := range map[string]struct{ script, expected string }{
		"swap":            {"mkswap img", "expected ext4, got swap"},
		"ext2":            {"mkfs.ext2 -q img", "expected ext4, got ext2"},
		"dos":             {partitionScript, "dos partition table"},
		"empty gpt":       {"echo label: gpt | sfdisk img", "gpt partition table"},
		"first byte":      {writeByte("0"), "contains data"},
		"middle byte":     {writeByte("12583000"), "contains data"},
		"last byte":       {"truncate -s +512 img; " + writeByte("25166335"), "contains data"},
		"lost superblock": {ext4WithFileScript + "; dd if=/dev/zero of=img bs=4k count=1 conv=notrunc", "contains data"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			dir := f.attachDisk(test.script, false)
			before := testutil.RunShell(f, dir, "cksum img")
			f.assertError(f.newDiskRequest(1, 0, false), true, test.expected)
			f.assertOutput(dir, "cksum img", before)
		})
	}
}

func TestDisk_OtherFilesystems(t *testing.T) {
	for _, fsType := range []string{"ext2", "ext3", "xfs"} {
		t.Run(fsType, func(t *testing.T) {
			f := newFixture(t)
			f.attachDisk(map[string]string{"ext2": "true", "ext3": "true", "xfs": "truncate -s 300M img"}[fsType], false)
			req := f.newDiskRequest(1, 0, false)
			req.Spec.Volumes[0].Disk.FSType = fsType
			f.assertOutput(f.prepareSource(req), "echo kept >f; findmnt -no fstype .", fsType)
			f.releaseRun(req)
			f.assertOutput(f.prepareSource(req), "cat f", "kept")
		})
	}
}

// The limits of pd-standard for the smallest disk, of 10 GiB. They are proportional to the size.
const (
	pdStandardBytesPerSecond  = 1.2 * (1 << 20)
	pdStandardReadsPerSecond  = 7.5
	pdStandardWritesPerSecond = 15
)

func TestDisk_FormatCostOnPDStandard(t *testing.T) {
	for _, sizeGiB := range []float64{10, 500} {
		t.Run(fmt.Sprint(sizeGiB), func(t *testing.T) {
			f := newFixture(t)
			f.attachDisk(fmt.Sprintf("truncate -s %.0fG img", sizeGiB), false)
			readCounters := func() (reads, readSectors, writes, writtenSectors float64) {
				text := testutil.RunShell(f, "/", "cut -c1- /sys/class/block/$(basename $(readlink "+dataDevice+"))/stat")
				var ignored float64
				testutil.MustGet(fmt.Sscan(text, &reads, &ignored, &readSectors, &ignored, &writes, &ignored, &writtenSectors))
				return reads, readSectors, writes, writtenSectors
			}
			testutil.RequireNoError(f, os.MkdirAll(f.newManager().runsRoot(), 0o700))
			reads, readSectors, writes, writtenSectors := readCounters()
			disk := pod.Disk{Name: "data", FSType: "ext4"}
			testutil.RequireNoError(f, f.newManager().prepareFilesystem(t.Context(), disk, true, AttachedDisk{}, func(string) {}))
			allReads, allReadSectors, allWrites, allWrittenSectors := readCounters()
			readBytes, writtenBytes := (allReadSectors-readSectors)*512, (allWrittenSectors-writtenSectors)*512
			seconds := ((readBytes+writtenBytes)/pdStandardBytesPerSecond + (allReads-reads)/pdStandardReadsPerSecond +
				(allWrites-writes)/pdStandardWritesPerSecond) * 10 / sizeGiB
			t.Logf("%.0f reads of %.0f bytes, %.0f writes of %.0f bytes: %.0f s", allReads-reads, readBytes, allWrites-writes, writtenBytes, seconds)
			if seconds > 60 {
				t.Errorf("the I/O takes %.0f s at the limits of pd-standard, expected at most 60 s", seconds)
			}
		})
	}
}

func TestListSampleRanges_BoundedAndInsideDevice(t *testing.T) {
	for _, size := range []int64{0, 512, 1 << 20, 2<<20 + 512, 3 << 20, 3<<20 + 4096, 24<<20 + 512, 10 << 30, 64 << 40, math.MaxInt64 &^ 511} {
		var totalBytes, lastEnd int64
		for _, part := range listSampleRanges(size) {
			if part.offset < 0 || part.length <= 0 || part.offset+part.length > size || (part.offset|part.length)%512 != 0 {
				t.Errorf("size %d: invalid range %+v", size, part)
			}
			totalBytes += part.length
			lastEnd = max(lastEnd, part.offset+part.length)
		}
		if lastEnd != size || totalBytes > 40<<20 {
			t.Errorf("size %d: %d bytes are read, up to offset %d", size, totalBytes, lastEnd)
		}
	}
}

func TestDisk_InterruptedFormat(t *testing.T) {
	f := newFixture(t)
	f.attachDisk("true", false)
	mkfs, err := exec.LookPath("mkfs.ext4")
	testutil.RequireNoError(f, err)
	// mkfs writes the superblock last, so erasing it simulates a killed mkfs.
	script := "#!/bin/sh\n" + mkfs + ` "$@"; dd if=/dev/zero of=` + dataDevice + ` bs=4k count=1 conv=fsync; kill -9 $$`
	testutil.RequireNoError(f, os.WriteFile(f.image+"/mkfs.ext4", []byte(script), 0o700))
	t.Setenv("PATH", f.image+":"+os.Getenv("PATH"))
	f.assertError(f.newDiskRequest(1, 0, false), false, "killed")
	testutil.RunShell(f, f.image, "rm mkfs.ext4")
	f.assertOutput(f.prepareSource(f.newDiskRequest(1, 0, false)), "ls", "lost+found")
}

func TestDisk_FilesystemCheck(t *testing.T) {
	damage := func(request string) string {
		return ext4WithFileScript + "; debugfs -w -R '" + request + "' img; debugfs -w -R 'ssv state 0' img"
	}
	t.Run("repairable", func(t *testing.T) {
		f := newFixture(t)
		f.attachDisk(damage("sif f links_count 5"), false)
		f.assertOutput(f.prepareSource(f.newDiskRequest(1, 0, false)), "stat -c %h f", "1")
	})
	t.Run("not repairable", func(t *testing.T) {
		f := newFixture(t)
		f.attachDisk(damage("clri <2>"), false)
		f.assertError(f.newDiskRequest(1, 0, false), true, "manual repair")
	})
}

func TestDisk_Partitions(t *testing.T) {
	f := newFixture(t)
	f.attachDisk(partitionScript, false)
	f.assertOutput(f.prepareSource(f.newDiskRequest(1, 2, false)), "touch two; pwd", dataDir)
	f.assertOutput(f.prepareSource(f.newDiskRequest(2, 1, false)), "ls; pwd", "lost+found "+dataDir+"-part1")
	f.assertError(f.newDiskRequest(3, 3, false), false, "part3")
	f.releaseRun(f.newDiskRequest(2, 1, false))
	f.assertOutput(DiskMountRoot, "ls . data", ".: data data: lost+found two")
}

func TestDisk_ReadOnlyAttachment(t *testing.T) {
	f := newFixture(t)
	f.attachDisk(ext4WithFileScript, true)
	f.assertError(f.newDiskRequest(1, 0, false), true, "attached read-only")
	f.assertOutput(f.prepareSource(f.newDiskRequest(2, 0, true)), "cat f", "hello")
	f.assertError(f.newDiskRequest(3, 0, false), true, "attached read-only")
}

func TestDisk_RemountWritableWithFSGroup(t *testing.T) {
	f := newFixture(t)
	f.attachDisk(ext4WithFileScript, false)
	f.assertOutput(f.prepareSource(f.newDiskRequest(1, 0, true)), "test -w . || echo read-only", "read-only")
	id := testutil.RunShell(f, "/", mountIDScript)
	writer := f.newDiskRequest(2, 0, false)
	writer.Spec.FSGroup = new(uint32(77))
	f.assertOutput(f.prepareSource(writer), "mkdir d; touch d/g; ln -s "+f.image+" out; stat -c %g f; "+mountIDScript, "0 "+id)
	f.activateRun(writer)
	f.assertOutput(dataDir, "stat -Lc %a:%g d d/g f; stat -Lc %g . out", "2770:77 660:77 660:77 77 0")
}

func TestDisk_ExternalMounts(t *testing.T) {
	f := newFixture(t)
	f.attachDisk(ext4WithFileScript, false)
	req := f.newDiskRequest(1, 0, false)
	testutil.RunShell(f, "/", "mount "+dataDevice+" "+f.image)
	f.assertError(req, true, "already mounted at "+f.image)

	// A mount that konlet made is reused, and Release does not unmount it.
	testutil.RunShell(f, "/", "umount "+f.image+"; mkdir -p "+dataDir+"; mount "+dataDevice+" "+dataDir)
	f.prepareMounts(req)
	f.releaseRun(req)
	f.assertOutput(dataDir, "cat f", "hello")

	// konlet unmounts all disks each time it runs, so Activate must remount.
	f.prepareMounts(req)
	testutil.RunShell(f, "/", "umount "+dataDir)
	f.activateRun(req)
	f.assertOutput(dataDir, "cat f", "hello")
}

func TestUnmountDisks_WithSubPath(t *testing.T) {
	f := newFixture(t)
	f.attachDisk("true", false)
	req := f.newDiskRequest(1, 0, false)
	req.Mounts[0].SubPath = "sub"
	testutil.RunShell(f, f.prepareSource(req), "echo kept >f")
	testutil.RequireNoError(f, UnmountDisks(t.Context(), f.dir+"/run"))
	f.assertOutput("/", "dumpe2fs -h "+dataDevice+" 2>&1 | grep -c needs_recovery || true", "0")
	f.assertOutput("/", "debugfs -R 'cat sub/f' "+dataDevice+" 2>/dev/null", "kept")
}
