package volume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/hostinfo"
	"berth/internal/pod"
)

// The parts of a disk that must be zero. pd-standard's limits grow with the size, and so does the number of samples.
const (
	headBytes      = 2 << 20
	tailBytes      = 1 << 20
	sampleBytes    = 32 << 10
	samplesPerGiB  = 4
	minSampleCount = 64
	maxSampleCount = 1024
	// readSize is the largest single read, and the alignment of the samples.
	readSize = 1 << 20
)

var errConcurrentWrite = errors.New("device was written to during the check for existing data")

// scanState is the state of the check that a disk is blank. It is saved just before mkfs runs.
type scanState struct {
	// DeviceID identifies one attachment of the disk in one boot. SectorsWritten is the kernel's write counter for it.
	DeviceID       string `json:"Device"`
	SectorsWritten string `json:"Writes"`
	// Formatting keeps the output of an interrupted mkfs from being mistaken for user data.
	Formatting bool `json:"Formatting"`
}

func (m *Manager) scanStatePath(disk pod.Disk) string {
	return filepath.Join(m.opts.RunDir, "volumes", "blank-"+diskClaimName(disk))
}

// byteRange is a part of a device.
type byteRange struct{ offset, length int64 }

// listSampleRanges returns the parts of a device of size bytes that are read: its head, its tail, evenly spaced samples, and
// samples at the powers of two, where filesystems keep backups of their superblocks.
func listSampleRanges(size int64) []byteRange {
	var ranges []byteRange
	for offset := int64(0); offset < min(headBytes, size); offset += readSize {
		ranges = append(ranges, byteRange{offset, min(readSize, size-offset)})
	}
	tailOffset := max(size-tailBytes, headBytes)
	if tailOffset < size {
		ranges = append(ranges, byteRange{tailOffset, size - tailOffset})
	}
	isSampled := map[int64]bool{}
	addSample := func(offset int64) {
		if offset >= headBytes && offset < tailOffset && !isSampled[offset] {
			isSampled[offset] = true
			ranges = append(ranges, byteRange{offset, sampleBytes})
		}
	}
	for offset := int64(headBytes); offset > 0 && offset < size; offset *= 2 {
		addSample(offset)
	}
	sampleCount := min(max(size>>30*samplesPerGiB, minSampleCount), maxSampleCount)
	for index := range sampleCount {
		addSample(size / sampleCount * index / readSize * readSize)
	}
	return ranges
}

// verifyDiskEmpty returns nil if the sampled parts of disk are zero, and nothing has written to it meanwhile.
func (m *Manager) verifyDiskEmpty(ctx context.Context, disk pod.Disk) error {
	if err := checkDiskUnused(disk); err != nil {
		return err
	}
	device, err := os.OpenFile(devicePath(disk), os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	size, err := device.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	state, err := newScanState(device)
	if err != nil {
		return err
	}
	if saved, _ := fsutil.ReadJSON[scanState](m.scanStatePath(disk)); saved.DeviceID == state.DeviceID && saved.Formatting {
		return nil
	}
	readErr := verifyAllZero(ctx, device, listSampleRanges(size))
	if err := checkDiskUnused(disk); err != nil {
		return err
	}
	// The error for a concurrent write is not permanent, because the writer may be creating a filesystem.
	if current, err := newScanState(device); err != nil {
		return err
	} else if current != state {
		return errConcurrentWrite
	} else if readErr != nil {
		return readErr
	}
	state.Formatting = true
	return fsutil.ReplaceJSON(m.scanStatePath(disk), state)
}

// checkDiskUnused opens disk with O_EXCL, which fails while it is mounted, is part of another device or is being formatted.
func checkDiskUnused(disk pod.Disk) error {
	device, err := os.OpenFile(devicePath(disk), os.O_RDONLY|unix.O_EXCL, 0)
	if err != nil {
		return err
	}
	return errors.Join(device.Sync(), device.Close()) // The write counter excludes dirty pages until they are flushed.
}

func newScanState(device *os.File) (scanState, error) {
	var stat unix.Stat_t
	boot, err := hostinfo.ReadBootID()
	if err := errors.Join(err, unix.Fstat(int(device.Fd()), &stat)); err != nil {
		return scanState{}, err
	}
	// BLKGETDISKSEQ requires Linux 5.15. On older kernels only the inode number distinguishes attachments.
	sequence, _ := unix.IoctlGetInt(int(device.Fd()), unix.BLKGETDISKSEQ)
	counters, err := os.ReadFile(filepath.Join(getSysfsDir(stat.Rdev), "stat"))
	const sectorsWritten = 6
	fields := strings.Fields(string(counters))
	if len(fields) <= sectorsWritten {
		return scanState{}, errors.Join(errors.New("sysfs has no write counter for the device"), err)
	}
	return scanState{DeviceID: fmt.Sprintln(boot, stat.Rdev, stat.Ino, sequence), SectorsWritten: fields[sectorsWritten]}, nil
}

// verifyAllZero reads ranges with parallel readers, to hide the latency of a network block device.
func verifyAllZero(ctx context.Context, device *os.File, ranges []byteRange) error {
	const readerCount = 8
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readerCount)
	for _, part := range ranges {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return verifyZero(device, part)
		})
	}
	return group.Wait()
}

func verifyZero(device *os.File, part byteRange) error {
	// O_DIRECT requires an aligned buffer.
	data, err := unix.Mmap(-1, 0, int(part.length), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(data) }()
	if _, err := device.ReadAt(data, part.offset); err != nil {
		return err
	}
	if bytes.Count(data, []byte{0}) != len(data) {
		return errdefs.Permanent(fmt.Errorf(
			"device has no known filesystem but contains data near byte %d; format it manually if the data is not needed", part.offset))
	}
	return nil
}
