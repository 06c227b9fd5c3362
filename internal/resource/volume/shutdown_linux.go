package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// UnmountDisks unmounts the disks that the runs in runDir claim, concurrently, after their containers have stopped for a
// host shutdown. A disk that is still in use is flushed instead. It returns when ctx is done, also if a disk does not respond.
func UnmountDisks(ctx context.Context, runDir string) error {
	m := New(Options{RunDir: runDir})
	disks, errs := m.listClaimedDisks()
	results := make(chan error, len(disks))
	for _, disk := range disks {
		go func() { results <- m.shutDownDisk(disk) }()
	}
	for range disks {
		select {
		case err := <-results:
			errs = errors.Join(errs, err)
		case <-ctx.Done():
			return errors.Join(errs, fmt.Errorf("unmount disks: %w", ctx.Err()))
		}
	}
	return errs
}

func (m *Manager) shutDownDisk(disk pod.Disk) error {
	mount, err := findDiskMount(disk)
	if mount == nil {
		return err
	}
	errs := flushFilesystem(mount.Mountpoint)
	// The filesystem stays active while a subPath of it is mounted.
	runs, err := m.listClaimingRuns(subdirDisks, diskClaimName(disk))
	errs = errors.Join(errs, err)
	for _, run := range runs {
		dir := m.subdirectoryPath(run, subdirSubPaths)
		names, err := fsutil.ListNames(dir)
		errs = errors.Join(errs, err)
		for _, name := range names {
			target := filepath.Join(dir, name)
			if err := unmountRecursively(run, target); err == nil {
				_ = os.Remove(target) // rmdir detaches the copies of the mount in other mount namespaces.
			}
		}
	}
	return errors.Join(errs, unmountDisk(disk))
}

func flushFilesystem(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Syncfs(int(file.Fd())); err != nil {
		return &os.PathError{Op: "syncfs", Path: dir, Err: err}
	}
	return nil
}
