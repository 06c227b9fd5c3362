package image_test

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"berth/internal/resource/image"
	"berth/test/testutil"
	"berth/test/testutil/registry"
)

// snapshotTree maps each path below root to its type, mode, owner, mtime, device number, content checksum, extended
// attributes and first hard link. The mtime of a directory is included only if it is in listed.
func snapshotTree(t *testing.T, root string, listed map[string]bool) map[string]string {
	found := map[string]string{}
	firstName := map[[2]uint64]string{}
	testutil.RequireNoError(t, fs.WalkDir(os.DirFS(root), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		path := filepath.Join(root, name)
		buffer := make([]byte, 1024)
		var st unix.Stat_t
		testutil.RequireNoError(t, unix.Lstat(path, &st))
		description := fmt.Sprintf("%o %d:%d %d", st.Mode, st.Uid, st.Gid, st.Rdev)
		if !d.IsDir() || listed[name] {
			description += fmt.Sprint(" ", st.Mtim)
		}
		switch inode := [2]uint64{st.Dev, st.Ino}; d.Type() {
		case 0:
			if firstName[inode] == "" {
				firstName[inode] = name
			}
			description += fmt.Sprint(" ", crc32.ChecksumIEEE(testutil.MustGet(os.ReadFile(path))), " ", firstName[inode])
		case fs.ModeSymlink:
			description += " " + testutil.MustGet(os.Readlink(path))
		default:
		}
		xattrs := map[string]string{}
		for key := range strings.SplitSeq(string(buffer[:testutil.MustGet(unix.Llistxattr(path, buffer))]), "\x00") {
			if key != "" {
				xattrs[key] = string(buffer[:testutil.MustGet(unix.Lgetxattr(path, key, buffer))])
			}
		}
		found[name] = fmt.Sprintf("%s %q", description, xattrs)
		return nil
	}))
	return found
}

func TestPull_DebianMatchesUmoci(t *testing.T) {
	fixture, err := registry.LoadFixture("debian")
	if err != nil {
		t.Fatal(err)
	}
	f := newFixture(t)
	scratch := mountFilesystem(t, "tmpfs", "size=1g")
	f.dir = scratch + "/store"
	f.reopenStore(image.Options{})
	testutil.MustGet(f.registry.Push("debian:1", fixture))
	// As in Docker, an implied parent directory has the time of extraction. umoci keeps the time from the lower layer.
	listed := map[string]bool{"usr/share": true, "usr/sbin": true, "var/www/html": true, "boot": true}
	got := snapshotTree(t, mountOverlay(t, f.mustPull("debian:1")), listed)
	umoci := exec.Command("umoci", "raw", "unpack", "--image", registry.FixtureDir("debian")+":latest", scratch+"/umoci")
	if out, err := umoci.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	expected := snapshotTree(t, scratch+"/umoci", listed)

	if len(got) != len(expected) || got["usr/sbin/nginx"] == "" || got["usr/share/doc"] != "" {
		t.Errorf("got %d entries, expected %d including usr/sbin/nginx and excluding usr/share/doc", len(got), len(expected))
	}
	for name := range expected {
		if got[name] != expected[name] {
			t.Errorf("%s:\n     got %s\nexpected %s", name, got[name], expected[name])
		}
	}
}
