//go:build linux

package account

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// overrideFile bind-mounts a file with content over path, in the mount namespace of the sandbox.
func overrideFile(t *testing.T, path, content string) {
	t.Helper()
	replacement := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(replacement, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Mount(replacement, path, "", syscall.MS_BIND, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(path, syscall.MNT_DETACH) })
}

func TestLookup(t *testing.T) {
	overrideFile(t, "/etc/passwd", "root:x:0:0::/root:/bin/sh\nweb:x:1200:1300::/srv/web:/bin/sh\n")
	overrideFile(t, "/etc/group", "root:x:0:\nweb:x:1300:\nlogs:x:40:other,web\nnot:x:41:webmaster\n")
	got, err := Lookup(t.Context(), "web")
	if diff := cmp.Diff(&Account{UID: 1200, GID: 1300, Groups: []uint32{40, 1300}, HomeDir: "/srv/web"}, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
	if got, err := Lookup(t.Context(), ""); got != nil || err != nil {
		t.Errorf("Lookup with an empty name = %v, %v", got, err)
	}
	for _, name := range []string{"absent", "0", "1200", "--help", "web:x"} {
		if _, err := Lookup(t.Context(), name); err == nil || !strings.Contains(err.Error(), "no such user") {
			t.Errorf("Lookup(%q) = %v", name, err)
		}
	}

	entry, groups, err := lookupInNSS(t.Context(), "web")
	if err != nil || entry.Uid != "1200" || entry.Gid != "1300" || entry.HomeDir != "/srv/web" || !cmp.Equal(groups, []string{"1300", "40"}) {
		t.Errorf("lookupInNSS = %+v, %q, %v", entry, groups, err)
	}
}
