package fsutil

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	// maxTreeDepth bounds the file descriptors of a walk, which holds two per level.
	maxTreeDepth  = 256
	nameBatchSize = 256
)

// TreeUsage is the disk usage of a directory tree. A file with several hard links is counted once.
type TreeUsage struct {
	// FileBytes is the total size of the regular files. AllocatedBytes is the space that all entries occupy.
	FileBytes, AllocatedBytes int64
	InodeCount                int64
	// IsIncomplete is set if an entry could not be read, or is nested more than maxTreeDepth levels deep.
	IsIncomplete bool
}

// Add returns the sum of u and other.
func (u TreeUsage) Add(other TreeUsage) TreeUsage {
	return TreeUsage{
		FileBytes: u.FileBytes + other.FileBytes, AllocatedBytes: u.AllocatedBytes + other.AllocatedBytes,
		InodeCount: u.InodeCount + other.InodeCount, IsIncomplete: u.IsIncomplete || other.IsIncomplete,
	}
}

// fileID identifies a file on the host.
type fileID struct{ device, inode uint64 }

// UsageMeter measures trees below one directory, and counts a file only in the first tree that has a link to it. It writes
// nothing, follows no symbolic link out of a tree, and does not touch a mount point, which may hang. It is not safe for
// concurrent use.
type UsageMeter struct {
	mountPoints   map[string]bool
	excludedPaths map[string]bool
	linkedFiles   map[fileID]bool
}

// NewUsageMeter returns a meter for the paths below baseDir, which must be absolute and contain no symbolic link.
func NewUsageMeter(baseDir string) *UsageMeter {
	return &UsageMeter{mountPoints: listMountPointsBelow(baseDir), excludedPaths: map[string]bool{}, linkedFiles: map[fileID]bool{}}
}

// IsMountPoint reports whether path was a mount point when the meter was created.
func (m *UsageMeter) IsMountPoint(path string) bool { return m.mountPoints[path] }

// Exclude omits path from each tree that contains it. Measure(path) still measures it.
func (m *UsageMeter) Exclude(path string) { m.excludedPaths[path] = true }

// Measure returns the usage of the file or tree at path. It is zero if path is missing or is a mount point, and incomplete
// if ctx is done.
func (m *UsageMeter) Measure(ctx context.Context, path string) (usage TreeUsage) {
	if m.mountPoints[path] {
		return usage
	}
	info, err := os.Lstat(path)
	if err != nil {
		usage.recordError(err)
		return usage
	}
	m.countEntry(&usage, path, info)
	if info.IsDir() {
		dir, err := os.OpenRoot(path + string(filepath.Separator) + ".")
		usage.recordError(err)
		if err == nil {
			defer dir.Close()
			usage.recordError(treeWalk{meter: m, usage: &usage, top: info}.visitDirectory(ctx, dir, path, 1))
		}
	}
	return usage
}

// recordError marks u as incomplete, unless err is nil or means that an entry has been deleted.
func (u *TreeUsage) recordError(err error) {
	u.IsIncomplete = u.IsIncomplete || err != nil && !errors.Is(err, fs.ErrNotExist)
}

func (m *UsageMeter) countEntry(usage *TreeUsage, path string, info fs.FileInfo) {
	if id, hasOtherLinks := identifyLinkedFile(path, info); hasOtherLinks {
		if m.linkedFiles[id] {
			return
		}
		m.linkedFiles[id] = true
	}
	usage.InodeCount++
	usage.AllocatedBytes += getAllocatedBytes(info)
	if info.Mode().IsRegular() {
		usage.FileBytes += info.Size()
	}
}

// treeWalk is the state of one call of Measure. It opens each directory relative to its parent, because a container may
// replace any of them with a symbolic link.
type treeWalk struct {
	meter *UsageMeter
	usage *TreeUsage
	top   fs.FileInfo
}

func (w treeWalk) visitDirectory(ctx context.Context, dir *os.Root, path string, depth int) error {
	listing, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer listing.Close()
	for ctx.Err() == nil {
		// ReadDir would stat each entry, also a mount point.
		names, err := listing.Readdirnames(nameBatchSize)
		for _, name := range names {
			w.usage.recordError(w.visitEntry(ctx, dir, path+string(filepath.Separator)+name, depth))
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (w treeWalk) visitEntry(ctx context.Context, parent *os.Root, path string, depth int) error {
	if w.meter.mountPoints[path] || w.meter.excludedPaths[path] {
		return nil
	}
	name := filepath.Base(path)
	info, err := parent.Lstat(name)
	if err != nil || info.IsDir() && !isOnSameDevice(w.top, info) { // The mount may be newer than the meter.
		return err
	}
	w.meter.countEntry(w.usage, path, info)
	if !info.IsDir() {
		return nil
	}
	if depth == maxTreeDepth {
		w.usage.IsIncomplete = true
		return nil
	}
	// The suffix makes the call fail, and not block, if the directory has been replaced with a FIFO.
	dir, err := parent.OpenRoot(name + "/.")
	if err != nil {
		return err
	}
	defer dir.Close()
	return w.visitDirectory(ctx, dir, path, depth+1)
}

// MeasureTree returns the usage of dir, without that of the mounts below it.
func MeasureTree(dir string) TreeUsage {
	dir = filepath.Clean(dir)
	return NewUsageMeter(dir).Measure(context.Background(), dir)
}

// GetTreeSize returns the FileBytes of MeasureTree.
func GetTreeSize(dir string) int64 { return MeasureTree(dir).FileBytes }
