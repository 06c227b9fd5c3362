package unpack

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/docker/go-units"

	"berth/internal/platform/fsutil"
)

const (
	defaultMaxBytes   = 32 << 30
	defaultMaxEntries = 2_000_000
	maxDepth          = 256
	maxLinkHops       = 40

	blockSize              = 4 << 10 // estimated disk usage of an entry in addition to its content
	diskCheckIntervalBytes = 2 << 20 // bytes written between free space checks
)

// Limits applies to one layer or archive. A zero field selects the default.
type Limits struct {
	// MaxBytes limits the decompressed size. The default is 32 GiB.
	MaxBytes int64
	// MaxEntries limits the number of files, directories and links. The default is 2,000,000.
	MaxEntries int
	// ReservedBytes is the disk space to leave free. The default is 5% of the filesystem, at most 1 GiB.
	ReservedBytes int64
	// ReclaimDiskSpace, if set, is called each time disk space is low. Extraction continues if it freed enough.
	ReclaimDiskSpace ReclaimFunc
}

// ReclaimFunc deletes files until hasSpace returns true or nothing more can be deleted.
type ReclaimFunc func(ctx context.Context, hasSpace func() bool)

// limitTracker enforces Limits and the cancellation of ctx for one extraction.
type limitTracker struct {
	Limits
	ctx                              context.Context
	dir                              string
	decompressedBytes, declaredBytes int64
	entryCount                       int
	diskBytes                        int64
	bytesUntilCheck                  int64 // bytes that may be written before the next free space check
}

func newLimitTracker(ctx context.Context, dir string, limits Limits) limitTracker {
	limits.MaxBytes = cmp.Or(limits.MaxBytes, defaultMaxBytes)
	limits.MaxEntries = cmp.Or(limits.MaxEntries, defaultMaxEntries)
	return limitTracker{Limits: limits, ctx: ctx, dir: dir}
}

func (t *limitTracker) newSizeError() error {
	return fmt.Errorf("extracted size exceeds the limit of %s", units.BytesSize(float64(t.MaxBytes)))
}

// countDecompressed counts n bytes of the decompressed stream, which may contain unlimited headers and padding.
func (t *limitTracker) countDecompressed(n int) error {
	t.decompressedBytes += int64(n)
	if t.decompressedBytes > t.MaxBytes {
		return t.newSizeError()
	}
	return t.ctx.Err()
}

// countEntry counts an entry at its declared size, so that an oversized or sparse file fails before it is written.
func (t *limitTracker) countEntry(size int64) error {
	t.entryCount++
	if t.entryCount > t.MaxEntries {
		return fmt.Errorf("archive exceeds the limit of %d entries", t.MaxEntries)
	}
	if size < 0 || size > t.MaxBytes-t.declaredBytes {
		return t.newSizeError()
	}
	t.declaredBytes += size
	t.diskBytes += size/blockSize*blockSize + blockSize
	if size > diskCheckIntervalBytes {
		if err := t.checkDiskSpace(size); err != nil {
			return err
		}
	}
	return t.countWritten(blockSize)
}

// countWritten counts n bytes before they are written. It rechecks free space periodically, because other processes
// write to the same filesystem.
func (t *limitTracker) countWritten(n int) error {
	t.bytesUntilCheck -= int64(n)
	if t.bytesUntilCheck >= 0 {
		return nil
	}
	t.bytesUntilCheck = diskCheckIntervalBytes - int64(n)
	return t.checkDiskSpace(diskCheckIntervalBytes)
}

func (t *limitTracker) checkDiskSpace(neededBytes int64) error {
	err := t.requireDiskSpace(neededBytes)
	if t.ReclaimDiskSpace == nil || !errors.Is(err, ErrNoSpace) {
		return err
	}
	t.ReclaimDiskSpace(t.ctx, func() bool { return !errors.Is(t.requireDiskSpace(neededBytes), ErrNoSpace) })
	return t.requireDiskSpace(neededBytes)
}

// requireDiskSpace returns ErrNoSpace unless neededBytes can be written without using the reserved space.
func (t *limitTracker) requireDiskSpace(neededBytes int64) error {
	if err := t.ctx.Err(); err != nil {
		return err
	}
	space, err := fsutil.GetDiskSpace(t.dir)
	if err != nil {
		return err
	}
	reserve := cmp.Or(t.ReservedBytes, min(space.TotalBytes/20, 1<<30))
	if space.FreeBytes-neededBytes >= reserve && !space.LowOnInodes {
		return nil
	}
	if space.LowOnInodes {
		return fmt.Errorf("%w: the filesystem is almost out of inodes", ErrNoSpace)
	}
	return fmt.Errorf("%w: %s is free, and %s is reserved for running pods", ErrNoSpace,
		units.BytesSize(float64(space.FreeBytes)), units.BytesSize(float64(reserve)))
}
