package volume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"berth/internal/pod"
)

const (
	// minGrowthSectors is the free space behind a partition that is left alone: 4 MiB, for alignment and the backup of a GPT.
	minGrowthSectors = 8192
	growRetryDelay   = time.Minute
)

// diskGeometry is the kernel's view of a disk or a partition, in sectors of 512 bytes.
type diskGeometry struct {
	sectorCount int64
	// freeSectorCount is the space behind the last partition of a disk. It is 0 for any other device.
	freeSectorCount int64
}

func readGeometry(disk pod.Disk) (diskGeometry, error) {
	var device unix.Stat_t
	if err := unix.Stat(devicePath(disk), &device); err != nil {
		return diskGeometry{}, &os.PathError{Op: "stat", Path: devicePath(disk), Err: err}
	}
	dir, err := filepath.EvalSymlinks(getSysfsDir(device.Rdev))
	if err != nil {
		return diskGeometry{}, err
	}
	var errs error
	readNumber := func(path ...string) int64 {
		text, readErr := os.ReadFile(filepath.Join(path...))
		number, parseErr := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		errs = errors.Join(errs, readErr, parseErr)
		return number
	}
	geometry := diskGeometry{sectorCount: readNumber(dir, "size")}
	if disk.Partition == 0 {
		return geometry, errs
	}
	start := readNumber(dir, "start")
	siblings, err := filepath.Glob(filepath.Join(filepath.Dir(dir), "*", "start"))
	for _, sibling := range siblings {
		if readNumber(sibling) > start {
			return geometry, errs
		}
	}
	geometry.freeSectorCount = readNumber(filepath.Dir(dir), "size") - start - geometry.sectorCount
	return geometry, errors.Join(errs, err)
}

func getSysfsDir(device uint64) string {
	return fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(device), unix.Minor(device))
}

// growDisk grows the partition and the filesystem of disk, which is mounted read-write at dir, to the size of the disk. The
// caller holds the disk's lock.
func (m *Manager) growDisk(ctx context.Context, disk pod.Disk, dir string) error {
	geometry, err := readGeometry(disk)
	if grown, _ := m.grownDisks.Load(diskClaimName(disk)); err != nil || grown == geometry {
		return err
	}
	if geometry.freeSectorCount > minGrowthSectors {
		m.opts.Log.Info("growing partition", "disk", disk.Name, "partition", disk.Partition)
		if err := growPartition(context.WithoutCancel(ctx), disk); err != nil {
			return err
		}
		if geometry, err = readGeometry(disk); err != nil {
			return err
		}
	}
	// Both tools succeed if the filesystem already fills the device.
	if disk.FSType == "xfs" {
		_, _, err = runHostCommand(ctx, "xfs_growfs", dir)
	} else if _, status, resizeErr := runHostCommand(ctx, "resize2fs", devicePath(disk)); status > 0 {
		err = fmt.Errorf("%w: %w", errOnlineResize, resizeErr)
	} else {
		err = resizeErr
	}
	if err == nil {
		m.grownDisks.Store(diskClaimName(disk), geometry)
	}
	return err
}

var errOnlineResize = errors.New("online resize failed")

// growPartition moves the end of the last partition to the end of the disk, while the partition is mounted.
func growPartition(ctx context.Context, disk pod.Disk) error {
	wholeDisk, number := devicePath(pod.Disk{Name: disk.Name}), strconv.Itoa(disk.Partition)
	_, _, err := runHostCommandWithInput(ctx, ",+\n", "sfdisk", "--no-reread", "--no-tell-kernel", "--wipe=never", "-N", number, wholeDisk)
	if err == nil {
		_, _, err = runHostCommand(ctx, "partx", "--update", "--nr", number, wholeDisk)
	}
	return err
}

// growNewMount grows a disk that has just been mounted at dir, and that no container uses yet. If the kernel cannot resize the
// filesystem, it is unmounted for the resize. It returns an error only if the disk is no longer mounted; WatchRun reports the others.
func (m *Manager) growNewMount(ctx context.Context, disk pod.Disk, dir string, report func(string)) error {
	m.grownDisks.Delete(diskClaimName(disk)) // Another disk may have had this name.
	if err := m.growDisk(ctx, disk, dir); !errors.Is(err, errOnlineResize) || unix.Unmount(dir, 0) != nil {
		return nil
	}
	report("growing the filesystem of disk " + disk.Name)
	if err := m.checkFilesystem(ctx, disk, "-f"); err != nil {
		return err
	}
	// An interrupted offline resize can corrupt the filesystem.
	if _, _, err := runHostCommand(context.WithoutCancel(ctx), "resize2fs", devicePath(disk)); err != nil {
		m.opts.Log.Warn("cannot grow the filesystem", "disk", disk.Name, "error", err)
		if err := m.checkFilesystem(ctx, disk); err != nil {
			return err
		}
	}
	return mountFilesystem(devicePath(disk), dir, disk.FSType, 0, "")
}

// growMountedDisk grows disk if it is mounted read-write.
func (m *Manager) growMountedDisk(ctx context.Context, disk pod.Disk) error {
	defer m.lockResource("disk " + disk.Name)()
	mount, err := findDiskMount(disk)
	if mount == nil || hasReadOnlyOption(mount.Options) || hasReadOnlyOption(mount.VFSOptions) {
		return err
	}
	return m.growDisk(ctx, disk, mount.Mountpoint)
}

// watchDiskSize grows disk now, and whenever the kernel announces a new size of a block device, until ctx is done.
func (m *Manager) watchDiskSize(ctx context.Context, run pod.RunID, disk pod.Disk) error {
	events, err := openDeviceEvents()
	if err != nil {
		return err
	}
	defer events.Close()
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()
	for {
		var message string
		var retryAt time.Time
		if err := m.growMountedDisk(ctx, disk); err != nil && ctx.Err() == nil {
			message = fmt.Sprintf("disk %s%s: cannot grow the filesystem to the size of the disk: %v", disk.Name, disk.PartitionSuffix(), err)
			if errors.Is(err, errOnlineResize) {
				message += "; stop every pod that uses the disk, and Berth grows it at the next mount"
			}
			retryAt = time.Now().Add(growRetryDelay)
		}
		m.setTransientWarning(run, "disk "+diskClaimName(disk), message)
		if err := waitForResizeEvent(events, retryAt); err != nil {
			return err
		}
	}
}

// openDeviceEvents returns a socket that receives the kernel's uevents.
func openDeviceEvents() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_KOBJECT_UEVENT)
	if err != nil {
		return nil, fmt.Errorf("open uevent socket: %w", err)
	}
	const kernelGroup = 1
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: kernelGroup}); err != nil {
		return nil, errors.Join(fmt.Errorf("bind uevent socket: %w", err), unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "uevents"), nil
}

// waitForResizeEvent returns nil when a block device may have been resized, or at deadline unless that is zero.
func waitForResizeEvent(events *os.File, deadline time.Time) error {
	if err := events.SetReadDeadline(deadline); err != nil {
		return err
	}
	const maxEventBytes = 4096
	buffer := make([]byte, maxEventBytes)
	for {
		size, err := events.Read(buffer)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, unix.ENOBUFS): // ENOBUFS: the kernel has dropped events.
			return nil
		case err != nil:
			return err
		case bytes.Contains(buffer[:size], []byte("\x00RESIZE=1\x00")):
			return nil
		}
	}
}
