package localsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// withSocketPath calls callback with a /proc/self/fd path to the socket, which fits in sun_path for any length of dir.
func withSocketPath(dir, name string, callback func(path string) error) error {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	err = callback(fmt.Sprintf("/proc/self/fd/%d/%s.sock", fd, name))
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno // omit the /proc path, which is meaningless to users
	}
	return err
}

func listenNative(dir, name string) (listener net.Listener, err error) {
	// bind(2) creates the socket file with the mode of the socket, so set the mode first.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var chmodErr error
		err := conn.Control(func(fd uintptr) { chmodErr = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(err, chmodErr)
	}}
	err = withSocketPath(dir, name, func(path string) error {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		listener, err = config.Listen(context.Background(), "unix", path)
		if err != nil {
			return err
		}
		listener.(*net.UnixListener).SetUnlinkOnClose(false) // the file descriptor in path may be reused before Close
		return nil
	})
	return listener, err
}

func dialNative(ctx context.Context, dir, name string) (conn net.Conn, err error) {
	err = withSocketPath(dir, name, func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED) {
		return nil, ErrNoListener
	}
	return conn, err
}
