package image_test

import (
	"archive/tar"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/registry"
)

func newDirEntry(name string, mode int64, uid int) archive.Entry {
	return archive.Entry{Typeflag: tar.TypeDir, Name: name, Mode: mode, Uid: uid}
}

func TestPull_ImpliedParentsKeepLowerAttributes(t *testing.T) {
	f := newFixture(t)
	newLayer := func(entries ...archive.Entry) v1.Layer { return registry.NewLayer(archive.Tar(entries...)) }
	base := newLayer(newDirEntry("tmp", 0o1777, 0), newDirEntry("home", 0o711, 0), newDirEntry("home/app", 0o700, 1000),
		newDirEntry("reset", 0o700, 7), newDirEntry("deleted", 0o700, 7), newDirEntry("opaque", 0o750, 7), newDirEntry("opaque/sub", 0o700, 7))
	middle := newLayer(archive.File("tmp/a", ""), newDirEntry("reset", 0o755, 0), archive.File(".wh.deleted", ""))
	top := newLayer(archive.File("tmp/b", ""), newDirEntry("home", 0o751, 5), archive.File("home/app/c", ""), archive.File("reset/d", ""),
		archive.File("deleted/e", ""), archive.File("opaque/.wh..wh..opq", ""), archive.File("opaque/sub/f", ""))
	f.pushImage("full:1", base, middle, top)
	f.pushImage("other:1", newLayer(newDirEntry("tmp", 0o770, 9)), top)

	for name, expectedAttributes := range map[string]map[string]string{
		"full:1": {
			"tmp": "1777 0", "tmp/a": "755 0", "home": "751 5", "home/app": "700 1000", "reset": "755 0", "deleted": "755 0",
			"opaque": "750 7", "opaque/sub": "755 0",
		},
		"other:1": {"tmp": "770 9", "tmp/b": "755 0", "home/app": "755 0"}, // shares its top layer with full:1
	} {
		root := mountOverlay(t, f.mustPull(name))
		for path, expected := range expectedAttributes {
			stat := testutil.MustGet(os.Stat(filepath.Join(root, path))).Sys().(*syscall.Stat_t)
			if actual := fmt.Sprintf("%o %d", stat.Mode&0o7777, stat.Uid); actual != expected {
				t.Errorf("%s: mode and owner of %s: got %s, expected %s", name, path, actual, expected)
			}
		}
	}
}
