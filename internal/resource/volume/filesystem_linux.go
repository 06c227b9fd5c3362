package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/executable"
	"berth/internal/pod"
)

// Exit codes of blkid(8) and e2fsck(8).
const (
	blkidNoSignature = 2
	blkidAmbiguous   = 8
	fsckCorrected    = 1 | 2
	fsckUncorrected  = 4
)

// prepareFilesystem ensures that the unmounted disk has a consistent filesystem of type disk.FSType. It checks an existing
// filesystem, and formats an empty disk if writable is true.
func (m *Manager) prepareFilesystem(ctx context.Context, disk pod.Disk, writable bool, attached AttachedDisk, report func(string)) error {
	output, status, err := runHostCommand(ctx, "blkid", "--probe", "--output", "export", devicePath(disk))
	if status == blkidAmbiguous {
		return errdefs.Permanent(errors.New("device has several filesystem signatures; inspect them with wipefs"))
	} else if err != nil && status != blkidNoSignature {
		return err
	}
	found := map[string]string{}
	for line := range strings.SplitSeq(output, "\n") {
		key, value, _ := strings.Cut(line, "=")
		found[key] = value
	}
	switch {
	case found["PTTYPE"] != "":
		return errdefs.Permanent(fmt.Errorf("device has a %s partition table; set partition to the one to mount", found["PTTYPE"]))
	case found["TYPE"] == "" && !writable:
		return errdefs.Permanent(errors.New("device has no filesystem, and is not formatted because every mount of it is read-only"))
	case found["TYPE"] == "":
		return m.formatDisk(ctx, disk, report)
	case found["TYPE"] != disk.FSType:
		return newFilesystemMismatchError(found["TYPE"], disk)
	}
	if err := os.RemoveAll(m.scanStatePath(disk)); err != nil {
		return err
	}
	if attached.ReadOnly || disk.FSType == "xfs" { // XFS replays its log at mount time.
		return nil
	}
	report("checking disk " + disk.Name)
	return m.checkFilesystem(ctx, disk)
}

func newFilesystemMismatchError(found string, disk pod.Disk) error {
	return errdefs.Permanent(fmt.Errorf("filesystem type mismatch: expected %s, got %s", disk.FSType, found))
}

func (m *Manager) checkFilesystem(ctx context.Context, disk pod.Disk, flags ...string) error {
	output, status, err := runHostCommand(ctx, "e2fsck", append(flags, "-p", devicePath(disk))...)
	switch {
	case status > 0 && status&^fsckCorrected == 0:
		m.opts.Log.Warn("e2fsck repaired the filesystem", "disk", disk.Name, "output", output)
		return nil
	case status > 0 && status&fsckUncorrected != 0:
		return errdefs.Permanent(fmt.Errorf("filesystem needs manual repair; take a snapshot, then run e2fsck %s: %w", devicePath(disk), err))
	}
	return err
}

func (m *Manager) formatDisk(ctx context.Context, disk pod.Disk, report func(string)) error {
	mkfs := "mkfs." + disk.FSType
	if _, err := executable.FindSystemTool(mkfs); err != nil {
		return err
	}
	report("checking that disk " + disk.Name + " is blank")
	if err := m.verifyDiskEmpty(ctx, disk); err != nil {
		if _, status, _ := runHostCommand(ctx, "blkid", "--probe", devicePath(disk)); status == 0 {
			return errConcurrentWrite // Another process has just formatted the disk.
		}
		return err
	}
	report("formatting disk " + disk.Name)
	m.opts.Log.Info("formatting empty disk", "disk", disk.Name)
	if _, _, err := runHostCommand(ctx, mkfs, append(listMkfsFlags(disk.FSType), devicePath(disk))...); err != nil {
		return err
	}
	return os.Remove(m.scanStatePath(disk))
}

// listMkfsFlags returns flags that keep mkfs from discarding the disk, and from zeroing what the kernel can initialize later. The
// journal of ext4 alone would take almost a minute on the smallest pd-standard disk.
func listMkfsFlags(fsType string) []string {
	if fsType == "xfs" {
		return []string{"-q", "-K"}
	}
	return []string{"-q", "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1"}
}
