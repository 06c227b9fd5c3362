package unpack_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"berth/internal/platform/errdefs"
	"berth/internal/resource/unpack"
	"berth/test/testutil"
	"berth/test/testutil/archive"
)

func TestMain(m *testing.M) { testutil.Main(m) }

type entry = archive.Entry

func newFileEntry(name, body string) entry { return archive.File(name, body) }

func newEntry(kind byte, name, target string) entry {
	return entry{Typeflag: kind, Name: name, Linkname: target}
}
func newDirEntry(name string) entry              { return newEntry(tar.TypeDir, name, "") }
func newSymlinkEntry(name, target string) entry  { return newEntry(tar.TypeSymlink, name, target) }
func newHardLinkEntry(name, target string) entry { return newEntry(tar.TypeLink, name, target) }

// readTree maps each path below root, except directories, to its content, to "-> TARGET" or to its file type.
func readTree(t testing.TB, root string) map[string]string {
	found := map[string]string{}
	testutil.RequireNoError(t, fs.WalkDir(os.DirFS(root), ".", func(path string, d fs.DirEntry, err error) error {
		switch file := filepath.Join(root, path); {
		case err != nil || d.IsDir():
		case d.Type().IsRegular():
			found[path] = string(testutil.MustGet(os.ReadFile(file)))
		case d.Type() == fs.ModeSymlink:
			found[path] = "-> " + testutil.MustGet(os.Readlink(file))
		default:
			found[path] = d.Type().String()[:2]
		}
		return err
	}))
	return found
}

func TestExtractArchive_Formats(t *testing.T) {
	large := strings.Repeat("several chunks ", 50_000)
	entries := []entry{
		newDirEntry("./"), newFileEntry("./bin/app", large), newFileEntry("empty", ""),
		newSymlinkEntry("run", "bin/app"), newFileEntry("/abs", "x"),
	}
	for name, data := range map[string][]byte{
		"tar":  archive.Tar(entries...),
		"gzip": archive.Gzip(archive.Tar(entries...)),
		"zstd": archive.Zstd(archive.Tar(entries...)),
		"zip":  archive.Zip(entries...),
	} {
		parent := t.TempDir()
		source := bytes.NewReader(data)
		if err := unpack.ExtractArchive(t.Context(), iotest.HalfReader(source), filepath.Join(parent, "x"), unpack.ArchiveOptions{}); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		expected := map[string]string{"x/bin/app": large, "x/empty": "", "x/run": "-> bin/app", "x/abs": "x"}
		if diff := cmp.Diff(expected, readTree(t, parent)); diff != "" || source.Len() > 0 {
			t.Errorf("%s: %d bytes unread\n%s", name, source.Len(), diff)
		}
	}
}

func TestExtractArchive_PermanentErrors(t *testing.T) {
	whole := archive.Gzip(archive.Tar(newFileEntry("a", strings.Repeat("a", 5000))))
	for name, testCase := range map[string]struct {
		data     []byte
		expected string
	}{
		"empty input":        {nil, "empty"},
		"HTML":               {[]byte("<html>Not found</html>"), "invalid or truncated tar"},
		"truncated":          {whole[:len(whole)-4], "unexpected EOF"},
		"dot-dot in tar":     {archive.Tar(newFileEntry("a/../../x", "")), "escapes"},
		"dot-dot in zip":     {archive.Zip(newFileEntry(`..\x`, "")), "escapes"},
		"relative symlink":   {archive.Tar(newSymlinkEntry("l", ".."), newFileEntry("l/x", "")), "escapes"},
		"absolute symlink":   {archive.Zip(newSymlinkEntry("l", "/tmp"), newFileEntry("l/x", "")), "escapes"},
		"escaping hard link": {archive.Tar(newHardLinkEntry("l", "../x")), "escapes"},
		"dangling hard link": {archive.Tar(newHardLinkEntry("l", "/etc/passwd")), "missing"},
		"symlink loop":       {archive.Tar(newSymlinkEntry("l", "l"), newFileEntry("l/x", "")), "too many"},
		"file as parent":     {archive.Tar(newFileEntry("f", ""), newFileEntry("f/x", "")), "not a directory"},
		"depth limit":        {archive.Tar(newFileEntry(strings.Repeat("d/", 300)+"x", "")), "depth exceeds"},
		"entry limit":        {archive.Tar(slices.Repeat([]entry{newDirEntry("d")}, 1000)...), "500 entries"},
		"large file":         {archive.Zip(newFileEntry("a", strings.Repeat("\x00", 2<<20))), "limit of 1MiB"},
		"excessive padding":  {archive.Gzip(make([]byte, 2<<20)), "limit of 1MiB"},
	} {
		opts := unpack.ArchiveOptions{MaxBytes: 1 << 20, MaxEntries: 500}
		err := unpack.ExtractArchive(t.Context(), bytes.NewReader(testCase.data), t.TempDir(), opts)
		if !errdefs.IsPermanent(err) || !strings.Contains(err.Error(), testCase.expected) {
			t.Errorf("%s: got %v, expected a permanent error containing %q", name, err, testCase.expected)
		}
	}
}

func TestExtractArchive_TransientErrors(t *testing.T) {
	entries := []entry{newFileEntry("a", strings.Repeat("a", 5000))}
	for _, data := range [][]byte{archive.Tar(entries...), archive.Gzip(archive.Tar(entries...)), archive.Zip(entries...)} {
		for _, cut := range []int{0, 2, 20, len(data) / 2, len(data)} {
			source := io.MultiReader(bytes.NewReader(data[:cut]), iotest.ErrReader(io.ErrUnexpectedEOF))
			err := unpack.ExtractArchive(t.Context(), source, t.TempDir(), unpack.ArchiveOptions{})
			if errdefs.IsPermanent(err) || !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%q truncated at %d: %v", data[:2], cut, err)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		err := unpack.ExtractArchive(ctx, bytes.NewReader(data), t.TempDir(), unpack.ArchiveOptions{})
		if errdefs.IsPermanent(err) || !errors.Is(err, context.Canceled) {
			t.Errorf("%q canceled: %v", data[:2], err)
		}
	}
}
