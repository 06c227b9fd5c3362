package fsutil

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func TestRemoveAll_SkipsMountsAndSymlinkTargets(t *testing.T) {
	outsideDir := t.TempDir()
	tree := filepath.Join(t.TempDir(), "tree")
	file := filepath.Join(outsideDir, "file")
	dir := filepath.Join(tree, "a", "dir")
	boundFile := filepath.Join(tree, "bound")
	if err := errors.Join(
		os.WriteFile(file, nil, 0o600), os.MkdirAll(dir, 0o700), os.WriteFile(boundFile, nil, 0o600),
		os.Symlink(outsideDir, filepath.Join(tree, "link")),
		unix.Mount(outsideDir, dir, "", unix.MS_BIND, ""), unix.Mount(file, boundFile, "", unix.MS_BIND, ""),
	); err != nil {
		t.Fatal(err)
	}
	for _, mount := range []string{dir, boundFile} {
		for _, path := range []string{tree, mount} {
			if err := RemoveAll(path); !errors.Is(err, ErrMountPoint) {
				t.Errorf("%s: %v", path, err)
			}
		}
		if err := unix.Unmount(mount, 0); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(RemoveAll(tree), RemoveAll(tree), RemoveAll(dir)); err != nil {
		t.Error(err)
	}
	if _, err := os.Lstat(tree); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("Lstat of the deleted tree: got %v, expected os.ErrNotExist", err)
	}
	if _, err := os.Stat(file); err != nil {
		t.Error(err)
	}
}
