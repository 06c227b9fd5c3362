// Package localsock provides connections between local processes that only the listener's user and root can open. The
// restriction applies from the moment the listener is created.
//
// On Linux it uses the Unix socket DIR/NAME.sock, with no limit on the length of DIR, and connections are *net.UnixConn.
// Other systems use a loopback TCP port, and both peers authenticate with the secret in DIR/NAME.key.
package localsock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"berth/internal/platform/retry"
)

var (
	// ErrNoListener indicates that no process is listening, whether or not a stale socket exists.
	ErrNoListener = errors.New("nothing is listening")
	// ErrInUse indicates that another process is listening.
	ErrInUse = errors.New("another process is listening")
)

// handshakeTimeout limits the wait for the peer of a new connection.
const handshakeTimeout = 5 * time.Second

// Listen listens on the socket name in dir, which must exist. It replaces a stale socket.
func Listen(dir, name string) (net.Listener, error) {
	if hasListener(dir, name) {
		return nil, fmt.Errorf("listen on %s socket in %s: %w", name, dir, ErrInUse)
	}
	listener, err := listenNative(dir, name)
	if err != nil {
		return nil, fmt.Errorf("listen on %s socket in %s: %w", name, dir, err)
	}
	return listener, nil
}

// hasListener reports whether the socket accepts connections for about 300 ms. One attempt is not enough, because the socket
// of an exited listener stays open in a child process that is between fork and exec.
func hasListener(dir, name string) bool {
	const attemptCount = 6
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	backoff := retry.NewBackoff(5*time.Millisecond, 160*time.Millisecond)
	for range attemptCount {
		conn, err := dialNative(ctx, dir, name)
		if err != nil {
			return false
		}
		conn.Close()
		time.Sleep(backoff.Next())
	}
	return true
}

// Dial connects to the socket name in dir. For an unauthorized user, the error wraps fs.ErrPermission.
func Dial(ctx context.Context, dir, name string) (net.Conn, error) {
	conn, err := dialNative(ctx, dir, name)
	if err != nil {
		return nil, fmt.Errorf("connect to %s socket in %s: %w", name, dir, err)
	}
	return conn, nil
}
