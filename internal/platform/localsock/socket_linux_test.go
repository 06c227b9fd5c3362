package localsock

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"berth/test/testutil"
)

func TestDial_DeniesOtherUsersWithZeroUmask(t *testing.T) {
	defer unix.Umask(unix.Umask(0))
	dir, err := os.MkdirTemp("/run", "")
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, os.Chmod(dir, 0o755))
	socket, err := Listen(dir, "c")
	testutil.RequireNoError(t, err)
	serveGreeting(t, socket)
	loopback, err := listenLoopback(dir, "c")
	testutil.RequireNoError(t, err)
	serveGreeting(t, loopback)

	runtime.LockOSThread() // never unlocked, so the thread exits with the test goroutine
	testutil.RequireNoError(t, unix.Setfsuid(65534))
	defer func() { testutil.RequireNoError(t, unix.Setfsuid(0)) }()
	_, err = os.ReadDir(dir)
	testutil.RequireNoError(t, err)
	if _, err := Dial(t.Context(), dir, "c"); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("socket: %v", err)
	}
	if _, err := dialLoopback(t.Context(), dir, "c"); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("loopback: %v", err)
	}
}
