package unpack_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/resource/unpack"
	"berth/test/testutil"
	"berth/test/testutil/archive"
)

const whiteout = "Dc"

func mustExtractLayer(t *testing.T, lower []string, entries ...entry) string {
	t.Helper()
	root := t.TempDir()
	data := archive.Tar(entries...)
	info, err := unpack.ExtractLayer(t.Context(), bytes.NewReader(archive.Gzip(data)), root, unpack.LayerOptions{LowerDirs: lower})
	if err != nil {
		t.Fatalf("got %+v, %v", info, err)
	}
	return root
}

func mustLstat(path string) (st unix.Stat_t) {
	err := unix.Lstat(path, &st)
	return testutil.MustGet(st, err)
}

func formatModeAndOwner(path string) string {
	st := mustLstat(path)
	return fmt.Sprintf("%o %d:%d", st.Mode, st.Uid, st.Gid)
}

func readXattr(path, key string) string {
	value := make([]byte, 64)
	n, _ := unix.Lgetxattr(path, key, value)
	return string(value[:max(n, 0)])
}

func TestExtractLayer_Attributes(t *testing.T) {
	defer unix.Umask(unix.Umask(0o027))
	modTime := time.Unix(1e9, 0)
	capability := "\x01\x00\x00\x02\x00\x04" + strings.Repeat("\x00", 14)
	withAttrs := func(e entry, mode int64, id int, xattrs ...string) entry {
		e.Mode = mode
		e.Uid = id
		e.Gid = id + 1
		e.ModTime = modTime
		e.PAXRecords = map[string]string{}
		for i := 0; i < len(xattrs); i += 2 {
			e.PAXRecords["SCHILY.xattr."+xattrs[i]] = xattrs[i+1]
		}
		return e
	}
	device := withAttrs(newEntry(tar.TypeChar, "d/null", ""), 0o666, 3)
	device.Devmajor = 1
	device.Devminor = 3
	root := mustExtractLayer(t, nil,
		withAttrs(newDirEntry("d"), 0o2550, 7, "user.a", "b", "trusted.overlay.opaque", "y", "trusted.overlay.redirect", "/etc"),
		withAttrs(newFileEntry("d/setuid", "x"), 0o6755, 5, "security.capability", capability, "com.apple.quarantine", "1"),
		withAttrs(newSymlinkEntry("d/link", "setuid"), 0o777, 9, "trusted.a", "c"),
		withAttrs(newEntry(tar.TypeFifo, "d/fifo", ""), 0o662, 3), device,
		newHardLinkEntry("hard", "d/setuid"), newFileEntry("d/implied/a", ""), newFileEntry("d/implied/b", ""))
	joinRoot := func(name string) string { return filepath.Join(root, name) }

	for name, expected := range map[string]string{
		"d": "42550 7:8", "d/setuid": "106755 5:6", "d/link": "120777 9:10", "d/fifo": "10662 3:4", "d/null": "20666 3:4",
	} {
		if got, mtime := formatModeAndOwner(joinRoot(name)), mustLstat(joinRoot(name)).Mtim.Sec; got != expected || mtime != modTime.Unix() {
			t.Errorf("%s is %s at %d, expected %s", name, got, mtime, expected)
		}
	}
	for i, pair := range [][2]string{
		{formatModeAndOwner(joinRoot("d/implied")), "40755 0:0"},
		{formatModeAndOwner(joinRoot("d/implied/a")), "100755 0:0"},
		{formatModeAndOwner(joinRoot("d/implied/b")), "100755 0:0"},
		{fmt.Sprint(mustLstat(joinRoot("d/null")).Rdev), fmt.Sprint(unix.Mkdev(1, 3))},
		{fmt.Sprint(mustLstat(joinRoot("hard")).Ino), fmt.Sprint(mustLstat(joinRoot("d/setuid")).Ino)},
		{readXattr(joinRoot("d/setuid"), "security.capability"), capability},
		{readXattr(joinRoot("d/link"), "trusted.a"), "c"},
		{readXattr(joinRoot("d"), "user.a"), "b"},
		{readXattr(joinRoot("d"), "trusted.overlay.opaque") + readXattr(joinRoot("d"), "trusted.overlay.redirect"), ""},
	} {
		if pair[0] != pair[1] {
			t.Errorf("check %d: got %q, expected %q", i, pair[0], pair[1])
		}
	}
}

func TestExtractLayer_Entries(t *testing.T) {
	type files = map[string]string
	file := newFileEntry
	dir := newDirEntry
	symlink := newSymlinkEntry
	hardLink := newHardLinkEntry
	for name, testCase := range map[string]struct {
		entries  []entry
		expected files
		opaque   bool // whether the directory d is opaque
	}{
		"whiteout":             {[]entry{file("d/.wh.a", "")}, files{"d/a": whiteout}, false},
		"opaque":               {[]entry{file("d/a", "1"), file("d/.wh..wh..opq", "")}, files{"d/a": "1"}, true},
		"whiteout, then child": {[]entry{file(".wh.d", ""), file("d/a", "1")}, files{"d/a": "1"}, true},
		"child, then whiteout": {[]entry{file("d/a", "1"), file(".wh.d", "")}, files{"d/a": "1"}, true},
		"whiteout of own file": {[]entry{file("a", "1"), file(".wh.a", "")}, files{"a": "1"}, false},
		"file over directory":  {[]entry{file("d/e/a", "1"), file("d", "2")}, files{"d": "2"}, false},
		"duplicate directory":  {[]entry{dir("d"), file("d/a", "1"), dir("d/")}, files{"d/a": "1"}, false},
		"file over symlink":    {[]entry{file("a", "1"), symlink("b", "a"), file("b", "2")}, files{"a": "1", "b": "2"}, false},
		"file over hard link":  {[]entry{file("a", "1"), hardLink("b", "a"), file("b", "2")}, files{"a": "1", "b": "2"}, false},
		"hard link to itself":  {[]entry{file("a", "1"), hardLink("a", "./a")}, files{"a": "1"}, false},
		"symlinks are confined": {
			[]entry{symlink("x/l", "/../../d"), file("x/l/a", "1"), symlink("x/l", "../e"), file("x/l/a", "2")},
			files{"x/l": "-> ../e", "d/a": "1", "e/a": "2"}, false,
		},
	} {
		root := mustExtractLayer(t, nil, testCase.entries...)
		if diff := cmp.Diff(testCase.expected, readTree(t, root)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
		if got := readXattr(filepath.Join(root, "d"), "trusted.overlay.opaque") == "y"; got != testCase.opaque {
			t.Errorf("%s: opaque is %v", name, got)
		}
	}
}

func TestExtractLayer_HardLinkToLowerLayer(t *testing.T) {
	lower := []string{
		mustExtractLayer(t, nil,
			newFileEntry("a", "old"), newFileEntry("b", "b"), newFileEntry("gone", ""),
			newFileEntry("d/hidden", ""), newSymlinkEntry("etc", "/etc")),
		mustExtractLayer(t, nil, newFileEntry("a", "new"), newFileEntry(".wh.gone", ""), newFileEntry("d/.wh..wh..opq", "")),
	}
	got := readTree(t, mustExtractLayer(t, lower, newHardLinkEntry("x", "a"), newHardLinkEntry("y", "/b")))
	if diff := cmp.Diff(map[string]string{"x": "new", "y": "b"}, got); diff != "" {
		t.Error(diff)
	}
	for _, target := range []string{"gone", "d/hidden", "d", "etc/passwd", "never"} {
		data := archive.Tar(newHardLinkEntry("x", target))
		_, err := unpack.ExtractLayer(t.Context(), bytes.NewReader(data), t.TempDir(), unpack.LayerOptions{LowerDirs: lower})
		if !errors.Is(err, unpack.ErrMissingLinkTarget) {
			t.Errorf("%s: %v", target, err)
		}
	}
}

func TestExtractArchive_OwnerAndModes(t *testing.T) {
	program := newFileEntry("ro/app", "")
	program.Mode = 0o6751
	program.Uid = 3
	readOnly := newDirEntry("ro")
	readOnly.Mode = 0o555
	data := archive.Tar(readOnly, program, newSymlinkEntry("implied/l", "x"), newEntry(tar.TypeBlock, "disk", ""))
	assertModes := func(root, owner string) {
		for name, mode := range map[string]string{".": "40755", "ro": "40555", "ro/app": "100751", "implied": "40755", "implied/l": "120777"} {
			if got := formatModeAndOwner(filepath.Join(root, name)); got != mode+" "+owner {
				t.Errorf("%s is %s, expected %s %s", name, got, mode, owner)
			}
		}
		if kind, ok := readTree(t, root)["disk"]; ok {
			t.Errorf("the device was unpacked as %s", kind)
		}
	}
	root := t.TempDir()
	opts := unpack.ArchiveOptions{Owner: &unpack.Owner{UID: 5, GID: 6}}
	testutil.RequireNoError(t, unpack.ExtractArchive(t.Context(), bytes.NewReader(data), root, opts))
	assertModes(root, "5:6")

	// Repeat as an unprivileged user. Seteuid applies to every thread, so no test of this package may be parallel.
	root = mountTmpfs(t, "size=64m,mode=777") + "/x"
	testutil.RequireNoError(t, syscall.Seteuid(77))
	err := unpack.ExtractArchive(t.Context(), bytes.NewReader(data), root, unpack.ArchiveOptions{})
	testutil.RequireNoError(t, errors.Join(err, syscall.Seteuid(0)))
	assertModes(root, "77:0")
}

func mountTmpfs(t testing.TB, options string) string {
	root := testutil.MustGet(os.MkdirTemp("/run", "unpack"))
	testutil.RequireNoError(t, unix.Mount("tmpfs", root, "tmpfs", 0, options))
	t.Cleanup(func() { testutil.RequireNoError(t, unix.Unmount(root, 0)) })
	return root
}

func TestExtractLayer_KeepsReservedSpaceFree(t *testing.T) {
	const reserve = 8 << 20
	var small, empty []entry
	for i := range 3000 {
		small = append(small, newFileEntry(fmt.Sprint(i), strings.Repeat("x", 5000)))
		empty = append(empty, newFileEntry(fmt.Sprint(i), ""))
	}
	for name, testCase := range map[string]struct {
		mount   string
		entries []entry
	}{
		"one file":    {"size=16m", []entry{newFileEntry("a", strings.Repeat("x", 10<<20))}},
		"small files": {"size=16m", small},
		"inodes":      {"size=64m,nr_inodes=3000", empty},
	} {
		root := mountTmpfs(t, testCase.mount)
		reclaimCount := 0
		limits := unpack.Limits{ReservedBytes: reserve, ReclaimDiskSpace: func(context.Context, func() bool) { reclaimCount++ }}
		data := archive.Tar(testCase.entries...)
		_, err := unpack.ExtractLayer(t.Context(), bytes.NewReader(data), root, unpack.LayerOptions{Limits: limits})
		free := testutil.MustGet(fsutil.GetDiskSpace(root)).FreeBytes
		if !errors.Is(err, unpack.ErrNoSpace) || errdefs.IsPermanent(err) || free < reserve || reclaimCount != 1 {
			t.Errorf("%s: got %v with %d bytes free after %d ReclaimDiskSpace calls", name, err, free, reclaimCount)
		}
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(root, "log"), make([]byte, 1<<20), 0o600))
	}
}
