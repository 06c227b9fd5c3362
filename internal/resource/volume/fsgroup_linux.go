package volume

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// applyFSGroup gives group read and write access to everything below dir. dir itself is changed last, so the walk is
// skipped if dir already has the expected group and mode.
func applyFSGroup(ctx context.Context, dir string, group uint32) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	info, err := root.Stat(".")
	if err != nil || hasFSGroup(info, group) {
		return err
	}
	return applyFSGroupToTree(ctx, root, group)
}

func applyFSGroupToTree(ctx context.Context, root *os.Root, group uint32) error {
	entries, err := fs.ReadDir(root.FS(), ".")
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			var child *os.Root
			child, err = root.OpenRoot(entry.Name())
			if err == nil {
				err = errors.Join(applyFSGroupToTree(ctx, child, group), child.Close())
			}
		} else if entry.Type() != fs.ModeSymlink {
			err = applyFSGroupToEntry(root, entry.Name(), group)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // Another pod may delete files concurrently.
			return err
		}
	}
	return applyFSGroupToEntry(root, ".", group)
}

func applyFSGroupToEntry(root *os.Root, name string, group uint32) error {
	info, err := root.Lstat(name)
	if err != nil || hasFSGroup(info, group) {
		return err
	}
	if err := root.Lchown(name, -1, int(group)); err != nil {
		return err
	}
	return root.Chmod(name, addGroupPermissions(info))
}

func addGroupPermissions(info fs.FileInfo) fs.FileMode {
	if info.IsDir() {
		return info.Mode() | fs.ModeSetgid | 0o770
	}
	return info.Mode() | 0o660
}

func hasFSGroup(info fs.FileInfo, group uint32) bool {
	return info.Sys().(*syscall.Stat_t).Gid == group && info.Mode() == addGroupPermissions(info)
}
