package hungfs

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"berth/test/testutil"
)

// Mount creates dir and mounts the filesystem on it until the test ends. Every access to it blocks until then.
func Mount(t testing.TB, dir string) {
	t.Helper()
	testutil.RequireSandbox(t)
	const miscMajor, fuseMinor = 10, 229
	devicePath := filepath.Join(t.TempDir(), "fuse") // A private /dev lacks the device.
	testutil.RequireNoError(t, os.MkdirAll(dir, 0o755), unix.Mknod(devicePath, unix.S_IFCHR|0o600, int(unix.Mkdev(miscMajor, fuseMinor))))
	fd := testutil.MustGet(unix.Open(devicePath, unix.O_RDWR|unix.O_CLOEXEC, 0))
	testutil.RequireNoError(t, unix.Mount("hung", dir, "fuse.hung", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
	t.Cleanup(func() { testutil.RequireNoError(t, unix.Close(fd), unix.Unmount(dir, unix.MNT_DETACH)) })
}
