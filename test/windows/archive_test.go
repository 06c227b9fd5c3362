//go:build windows && wine

package windows

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/resource/unpack"
	"berth/test/testutil"
	"berth/test/testutil/archive"
)

func TestExtractArchive_WindowsNames(t *testing.T) {
	modTime := time.Date(2020, 1, 2, 3, 4, 6, 0, time.UTC)
	extractInto := func(dir string, names ...string) error {
		var entries []archive.Entry
		for _, name := range names {
			entries = append(entries, archive.Entry{Name: name, Mode: 0o444, ModTime: modTime, Body: name})
		}
		entries = append(entries, archive.Entry{Name: "lib/link", Typeflag: tar.TypeLink, Linkname: names[0]})
		return unpack.ExtractArchive(t.Context(), bytes.NewReader(archive.Tar(entries...)), dir, unpack.ArchiveOptions{})
	}

	dir := filepath.Join(t.TempDir(), "x")
	testutil.RequireNoError(t, extractInto(dir, "bin/deep/a", "BIN/b", "bin/é c", "bin/B"))
	expectedFiles := map[string]string{"bin/deep/a": "bin/deep/a", "lib/link": "bin/deep/a", "bin/é c": "bin/é c", "bin/b": "bin/B"}
	for name, expected := range expectedFiles {
		text, err := os.ReadFile(filepath.Join(dir, name))
		testutil.RequireNoError(t, err)
		info, err := os.Stat(filepath.Join(dir, name))
		testutil.RequireNoError(t, err)
		if string(text) != expected || !info.ModTime().Equal(modTime) {
			t.Errorf("%s: expected %q modified at %v, got %q modified at %v", name, expected, modTime, text, info.ModTime())
		}
	}
	testutil.RequireNoError(t, fsutil.RemoveAll(dir))

	for _, name := range []string{`..\x`, `a\..\..\x`, "C:/x", "C:x", "a:stream", "NUL", "bin/COM1"} {
		if err := extractInto(t.TempDir(), name); !errdefs.IsPermanent(err) {
			t.Errorf("entry %s: expected a permanent error, got %v", name, err)
		}
	}
}
