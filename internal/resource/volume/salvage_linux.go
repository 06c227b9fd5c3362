package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"berth/internal/platform/fsutil"
)

// replaceContents makes target a durable copy of source. It keeps the inodes of target and of the relative paths in preserved.
func replaceContents(ctx context.Context, target, source string, preserved []string) error {
	if err := deleteChildren(target, ".", preserved); err != nil {
		return err
	}
	if err := copyTree(ctx, source, target); err != nil {
		return err
	}
	return syncTree(target)
}

func deleteChildren(top, dir string, preserved []string) error {
	entries, err := os.ReadDir(filepath.Join(top, dir))
	for _, entry := range entries {
		switch name := path.Join(dir, entry.Name()); {
		case !slices.Contains(preserved, name) || !entry.IsDir() && !entry.Type().IsRegular():
			err = errors.Join(err, fsutil.RemoveAll(filepath.Join(top, name)))
		case entry.IsDir():
			err = errors.Join(err, deleteChildren(top, name, preserved))
		}
	}
	return err
}

// salvageFiles keeps the data of source, a second directory of volume that one of two overlapping runs has written to. It moves
// the files that volume lacks into it. The rest becomes another volume, about which it adds a warning to record and to the runs.
func (m *Manager) salvageFiles(source string, volume PersistentVolume, record *seedRecord) error {
	dir := m.persistentDir(volume)
	if !isDir(dir) {
		return commitStagingDir(source, dir)
	}
	if err := moveMissingEntries(unix.AT_FDCWD, source, unix.AT_FDCWD, dir); err != nil {
		return fmt.Errorf("move files from %s: %w", source, err)
	}
	if !isEmptyDir(source) {
		retainedDir := newRetainedPath(dir)
		if err := os.Rename(source, retainedDir); err != nil {
			return err
		}
		result := warning{Directory: retainedDir, Message: fmt.Sprintf("%s was written to during an update that seeded it again; "+
			"the other revision's copies of its files are in %s, which you can delete", volume.formatSubject(), retainedDir)}
		record.Warnings = append(record.Warnings, result)
		claimants, _ := m.listClaimingRuns(subdirPersistent, hashFileName(volume.relativePath())) // The next run reads record.
		for _, run := range claimants {
			m.addWarnings(run, result)
		}
	}
	return fsutil.SyncTree(dir)
}

// newRetainedPath returns the directory in which to keep earlier contents of the volume at dir.
func newRetainedPath(dir string) string { return dir + time.Now().UTC().Format(".20060102T150405.000") }

// moveMissingEntries moves each entry below source that target lacks. It follows no link, because a container can modify target.
func moveMissingEntries(sourceParent int, source string, targetParent int, target string) error {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	sourceFD, err := unix.Openat(sourceParent, source, flags, 0)
	if err != nil {
		return err
	}
	sourceDir := os.NewFile(uintptr(sourceFD), source)
	defer sourceDir.Close()
	targetFD, err := unix.Openat(targetParent, target, flags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(targetFD)
	names, err := sourceDir.Readdirnames(-1)
	for _, name := range names {
		// An entry that cannot be moved stays in source.
		if errors.Is(unix.Renameat2(sourceFD, name, targetFD, name, unix.RENAME_NOREPLACE), unix.EEXIST) {
			_ = moveMissingEntries(sourceFD, name, targetFD, name)
		}
	}
	return err
}
