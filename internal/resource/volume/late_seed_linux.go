package volume

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// seedEmptyVolume copies source into an existing named volume if that is empty, as Docker does. Of the pods that share a volume, the
// one whose image has the files may not be the first to launch. The directory keeps its inode, because others may have it mounted.
func (m *Manager) seedEmptyVolume(ctx context.Context, run pod.RunID, volume PersistentVolume, source imageDirectory) error {
	dir, seedDir := m.persistentDir(volume), m.getLateSeedDir(volume)
	// A seedDir that exists is from an interrupted call.
	if !isDir(seedDir) {
		if isNeeded, err := needsLateSeed(dir, source); !isNeeded || err != nil {
			return err
		}
		stagingDir, err := source.stageCopy(ctx, m.scratchDir(run))
		if err != nil {
			return err
		}
		if err := commitStagingDir(stagingDir, seedDir); err != nil {
			return err
		}
	}
	var seed unix.Stat_t
	if err := unix.Stat(seedDir, &seed); err != nil {
		return err
	}
	err := errors.Join(
		unix.Chown(dir, int(seed.Uid), int(seed.Gid)), unix.Chmod(dir, seed.Mode&^unix.S_IFMT),
		moveMissingEntries(unix.AT_FDCWD, seedDir, unix.AT_FDCWD, dir), fsutil.SyncDir(dir))
	if err != nil {
		return err
	}
	return fsutil.RemoveAll(seedDir)
}

// needsLateSeed reports whether dir is empty, and source has files, or an owner other than root while dir has none.
func needsLateSeed(dir string, source imageDirectory) (isNeeded bool, err error) {
	if !isEmptyDir(dir) {
		return false, nil
	}
	err = source.withSource(func(sourceDir string) error {
		isNeeded = !isEmptyDir(sourceDir) || isOwnedByRoot(dir) && !isOwnedByRoot(sourceDir)
		return nil
	})
	if errdefs.IsPermanent(err) {
		return false, nil // The image has a file at that path, which the runtime reports.
	}
	return isNeeded, err
}

func isOwnedByRoot(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Uid == 0 && stat.Gid == 0
}
