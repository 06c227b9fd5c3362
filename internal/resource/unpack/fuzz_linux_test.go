package unpack_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/resource/unpack"
	"berth/test/testutil"
	"berth/test/testutil/archive"
)

// escapeFixture surrounds the destination directory with sentinel files that extraction must not modify.
type escapeFixture struct {
	root   string
	before map[string]string
}

func newEscapeFixture(t testing.TB) escapeFixture {
	fixture := escapeFixture{root: mountTmpfs(t, "size=256m")}
	testutil.RequireNoError(t, os.MkdirAll(fixture.root+"/a/a", 0o755))
	for _, name := range []string{"b", "a/b", "a/a/b"} {
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(fixture.root, name), []byte("sentinel"), 0o600))
	}
	fixture.before = fixture.takeSnapshot(t)
	return fixture
}

func (fixture escapeFixture) takeSnapshot(t testing.TB) map[string]string {
	found := map[string]string{}
	testutil.RequireNoError(t, filepath.WalkDir(fixture.root, func(path string, d fs.DirEntry, err error) error {
		found[path] = formatModeAndOwner(path)
		if !d.IsDir() {
			found[path] += fmt.Sprint(mustLstat(path).Ctim, mustLstat(path).Nlink, mustLstat(path).Size)
		}
		return err
	}))
	return found
}

// assertConfined extracts data as a layer and as an archive. Each must succeed or fail permanently, and leave the
// sentinel files unchanged.
func (fixture escapeFixture) assertConfined(t *testing.T, data []byte) {
	tree := fixture.root + "/a/tree"
	limits := unpack.Limits{MaxBytes: 1 << 20, MaxEntries: 1000}
	_, layerErr := unpack.ExtractLayer(t.Context(), bytes.NewReader(data), tree, unpack.LayerOptions{Limits: limits})
	testutil.RequireNoError(t, fsutil.RemoveAll(tree))
	archiveOptions := unpack.ArchiveOptions{Limits: limits, Owner: &unpack.Owner{UID: 9}}
	archiveErr := unpack.ExtractArchive(t.Context(), bytes.NewReader(data), tree, archiveOptions)
	testutil.RequireNoError(t, fsutil.RemoveAll(tree))
	for _, err := range []error{layerErr, archiveErr} {
		if err != nil && !errdefs.IsPermanent(err) {
			t.Errorf("expected a permanent error, got %v", err)
		}
	}
	if diff := cmp.Diff(fixture.before, fixture.takeSnapshot(t)); diff != "" {
		t.Fatalf("files outside the destination changed:\n%s", diff)
	}
}

// generateEntries returns a tar with one entry for every three bytes of script. It uses few names, so they often collide.
func (fixture escapeFixture) generateEntries(script []byte) []byte {
	kinds := []byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo}
	names := []string{"a", "b", "a/a", "a/b", "b/a", "b/b", "a/a/b", "a/b/b", ".wh.a", "a/.wh.b", "a/.wh..wh..opq", "a/.wh...", "."}
	targets := append([]string{"..", "../..", "../b", "../a", "/", fixture.root, fixture.root + "/b"}, names...)
	var entries []entry
	for ; len(script) >= 3; script = script[3:] {
		e := newEntry(kinds[int(script[0])%len(kinds)], names[int(script[1])%len(names)], targets[int(script[2])%len(targets)])
		e.Uid = 9
		e.Mode = 0o777
		entries = append(entries, e)
	}
	return archive.Tar(entries...)
}

func TestExtract_NoWriteOutsideRoot(t *testing.T) {
	fixture := newEscapeFixture(t)
	random := rand.NewChaCha8([32]byte{1})
	for i := range 2000 {
		script := make([]byte, 3*(2+i%5))
		testutil.MustGet(random.Read(script))
		fixture.assertConfined(t, fixture.generateEntries(script))
		if t.Failed() {
			t.Fatalf("script %q", script)
		}
	}
}

func FuzzEntries(f *testing.F) {
	fixture := newEscapeFixture(f)
	f.Add([]byte{2, 0, 0, 0, 3, 0, 4, 1, 10})
	f.Fuzz(func(t *testing.T, script []byte) { fixture.assertConfined(t, fixture.generateEntries(script)) })
}

func FuzzBytes(f *testing.F) {
	fixture := newEscapeFixture(f)
	entries := []entry{newDirEntry("d/"), newSymlinkEntry("l", "d"), newFileEntry("l/b", "text")}
	f.Add(archive.Tar(entries...))
	f.Add(archive.Gzip(archive.Tar(entries...)))
	f.Add(archive.Zip(entries...))
	f.Fuzz(fixture.assertConfined)
}
