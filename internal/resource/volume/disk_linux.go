package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

func devicePath(disk pod.Disk) string {
	return "/dev/disk/by-id/google-" + disk.Name + disk.PartitionSuffix()
}

func diskClaimName(disk pod.Disk) string { return disk.Name + "." + strconv.Itoa(disk.Partition) }

// parseDiskClaim is the inverse of diskClaimName. The result has no FSType.
func parseDiskClaim(name string) (pod.Disk, error) {
	suffix := filepath.Ext(name)
	partition, err := strconv.Atoi(strings.TrimPrefix(suffix, "."))
	return pod.Disk{Name: strings.TrimSuffix(name, suffix), Partition: partition}, err
}

// listClaimedDisks returns each disk that a run claims, once.
func (m *Manager) listClaimedDisks() ([]pod.Disk, error) {
	runs, errs := m.ListRuns()
	var disks []pod.Disk
	for _, run := range runs {
		names, err := fsutil.ListNames(m.subdirectoryPath(run, subdirDisks))
		errs = errors.Join(errs, err)
		for _, name := range names {
			if disk, err := parseDiskClaim(name); err == nil && !slices.Contains(disks, disk) {
				disks = append(disks, disk)
			}
		}
	}
	return disks, errs
}

func (m *Manager) mountDisk(ctx context.Context, run pod.RunID, disk pod.Disk, writable bool, report func(string)) (string, error) {
	if !isFileName(disk.Name) {
		return "", errdefs.Permanent(fmt.Errorf("invalid disk device name %q", disk.Name))
	}
	defer m.lockResource("disk " + disk.Name)()
	if err := m.recordClaim(run, subdirDisks, diskClaimName(disk)); err != nil {
		return "", err
	}
	dir, err := m.ensureMounted(ctx, disk, writable, report)
	if err != nil {
		return "", fmt.Errorf("disk %s%s: %w", disk.Name, disk.PartitionSuffix(), err)
	}
	return dir, nil
}

func (m *Manager) ensureMounted(ctx context.Context, disk pod.Disk, writable bool, report func(string)) (string, error) {
	var device unix.Stat_t
	if err := unix.Stat(devicePath(disk), &device); err != nil {
		if _, err := m.findAttachedDisk(ctx, disk, writable); err != nil {
			return "", err
		}
		return "", fmt.Errorf("disk is attached, but its device is unavailable: stat %s: %w", devicePath(disk), err)
	}
	var freePath string
	for _, dir := range disk.ListMountPaths() {
		top, err := findTopMount(dir)
		switch {
		case err != nil:
			return "", err
		case top != nil && getDeviceNumber(top) == device.Rdev:
			return dir, m.reuseMount(ctx, disk, top, writable)
		case top == nil && freePath == "":
			freePath = dir
		}
	}
	attached, err := m.findAttachedDisk(ctx, disk, writable)
	if err != nil {
		return "", err
	}
	otherMounts, err := mountinfo.GetMounts(func(i *mountinfo.Info) (skip, stop bool) { return getDeviceNumber(i) != device.Rdev, false })
	switch {
	case err != nil:
		return "", err
	case len(otherMounts) > 0:
		return "", errdefs.Permanent(fmt.Errorf(
			"device is already mounted at %s; unmount it, or use that path as a hostPath", otherMounts[0].Mountpoint))
	case freePath == "":
		return "", fmt.Errorf("another filesystem is mounted at %s", disk.ListMountPaths()[0])
	}
	if err := m.prepareFilesystem(ctx, disk, writable, attached, report); err != nil {
		return "", err
	}
	if err := os.MkdirAll(freePath, 0o755); err != nil {
		return "", err
	}
	if !writable {
		return freePath, mountFilesystem(devicePath(disk), freePath, disk.FSType, unix.MS_RDONLY, "")
	}
	if err := mountFilesystem(devicePath(disk), freePath, disk.FSType, 0, ""); err != nil {
		return "", err
	}
	return freePath, m.growNewMount(ctx, disk, freePath, report)
}

// reuseMount validates an existing mount of disk, and remounts it read-write if writable is true. That does not affect
// containers that only read, because their bind mounts are read-only.
func (m *Manager) reuseMount(ctx context.Context, disk pod.Disk, top *mountinfo.Info, writable bool) error {
	if top.FSType != disk.FSType {
		return newFilesystemMismatchError(top.FSType, disk)
	}
	switch {
	case !writable:
		return nil
	case hasReadOnlyOption(top.Options):
		if _, err := m.findAttachedDisk(ctx, disk, writable); err != nil {
			return err
		}
		return mountFilesystem("", top.Mountpoint, "", unix.MS_REMOUNT, "")
	case hasReadOnlyOption(top.VFSOptions):
		return errors.New("the kernel remounted the filesystem read-only, usually after errors; " +
			"stop the pods that use it, and Berth checks it before the next mount")
	}
	return nil
}

// findAttachedDisk returns the attached disk named disk.Name. It fails if writable is true and the attachment is read-only.
func (m *Manager) findAttachedDisk(ctx context.Context, disk pod.Disk, writable bool) (AttachedDisk, error) {
	all, err := m.opts.ListDisks(ctx)
	if err != nil {
		return AttachedDisk{}, fmt.Errorf("list attached disks: %w", err)
	}
	var names []string
	for _, attached := range all {
		switch {
		case attached.DeviceName != disk.Name:
			names = append(names, attached.DeviceName)
		case attached.ReadOnly && writable:
			return attached, errdefs.Permanent(errors.New("disk is attached read-only; set readOnly on every mount of it"))
		default:
			return attached, nil
		}
	}
	return AttachedDisk{}, fmt.Errorf("no disk is attached with that device name (the VM has %q)", names)
}

func (m *Manager) activateDisk(ctx context.Context, run pod.RunID, spec *pod.Spec, volume pod.Volume) error {
	if !isMounted(spec.Containers, volume.Name) {
		return nil
	}
	writable := hasWritableMount(spec.Containers, volume.Name)
	dir, err := m.mountDisk(ctx, run, *volume.Disk, writable, func(string) {})
	if err != nil || !writable || spec.FSGroup == nil {
		return err
	}
	return applyFSGroup(ctx, dir, *spec.FSGroup)
}

func (m *Manager) releaseDisk(_ pod.RunID, claim string) error {
	disk, err := parseDiskClaim(filepath.Base(claim))
	if err != nil {
		return os.Remove(claim) // Berth did not create the file, so it claims nothing.
	}
	defer m.lockResource("disk " + disk.Name)()
	claimants, err := m.listClaimingRuns(subdirDisks, diskClaimName(disk))
	if err == nil && len(claimants) == 1 {
		err = unmountDisk(disk)
	}
	if err != nil {
		return err
	}
	return os.Remove(claim)
}

// unmountDisk unmounts disk unless konlet mounted it, because konlet's container may restart and needs the data. The mount
// source distinguishes the two: konlet runs mount(8), which resolves the device symlink, and Berth does not.
func unmountDisk(disk pod.Disk) error {
	for _, dir := range disk.ListMountPaths() {
		top, err := findTopMount(dir)
		if err != nil {
			return err
		} else if top == nil || top.Source != devicePath(disk) {
			continue
		}
		if err := unix.Unmount(dir, 0); err != nil {
			return fmt.Errorf("unmount %s: %w", dir, err)
		}
		// rmdir also detaches the copies of the mount in other mount namespaces, which would keep the device busy.
		_ = os.Remove(dir)
	}
	return nil
}

// findDiskMount returns the mount of disk at one of its mount paths, or nil if it is not mounted there or not attached.
func findDiskMount(disk pod.Disk) (*mountinfo.Info, error) {
	var device unix.Stat_t
	if err := unix.Stat(devicePath(disk), &device); errors.Is(err, unix.ENOENT) {
		return nil, nil
	} else if err != nil {
		return nil, &os.PathError{Op: "stat", Path: devicePath(disk), Err: err}
	}
	for _, dir := range disk.ListMountPaths() {
		if top, err := findTopMount(dir); err != nil || top != nil && getDeviceNumber(top) == device.Rdev {
			return top, err
		}
	}
	return nil, nil
}
