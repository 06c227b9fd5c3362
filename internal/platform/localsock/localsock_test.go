package localsock

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// serveGreeting writes "hello" to every connection that listener accepts.
func serveGreeting(t *testing.T, listener net.Listener) {
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "hello")
			conn.Close()
		}
	}()
}

func TestListen_ReplacesStaleListener(t *testing.T) {
	for name, transport := range map[string]struct {
		listen func(dir, name string) (net.Listener, error)
		dial   func(ctx context.Context, dir, name string) (net.Conn, error)
	}{"native": {Listen, Dial}, "loopback": {listenLoopback, dialLoopback}} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), strings.Repeat("d", 200), strings.Repeat("é ", 50)+"d")
			for range 2 { // first without the directory, then with a stale socket
				if _, err := transport.dial(t.Context(), dir, "c"); !errors.Is(err, ErrNoListener) {
					t.Fatalf("with no listener: %v", err)
				}
				testutil.RequireNoError(t, os.MkdirAll(dir, 0o755))
				listener, err := transport.listen(dir, "c")
				testutil.RequireNoError(t, err)
				serveGreeting(t, listener)
				conn, err := transport.dial(t.Context(), dir, "c")
				testutil.RequireNoError(t, err)
				if got, err := io.ReadAll(conn); string(got) != "hello" {
					t.Errorf("read %q, %v", got, err)
				}
				testutil.RequireNoError(t, errors.Join(conn.Close(), listener.Close()))
			}
		})
	}
}

func TestListen_InUse(t *testing.T) {
	dir := t.TempDir()
	listener, err := Listen(dir, "c")
	testutil.RequireNoError(t, err)
	serveGreeting(t, listener)
	if _, err := Listen(dir, "c"); !errors.Is(err, ErrInUse) {
		t.Errorf("a second listener: %v", err)
	}
}

func TestLoopback_MutualAuthentication(t *testing.T) {
	dir := t.TempDir()
	listener, err := listenLoopback(dir, "c")
	testutil.RequireNoError(t, err)
	serveGreeting(t, listener)
	unauthenticated, err := net.Dial("tcp", listener.Addr().String())
	testutil.RequireNoError(t, err)
	defer unauthenticated.Close()

	conn, err := dialLoopback(t.Context(), dir, "c") // must not wait for the idle unauthenticated connection
	testutil.RequireNoError(t, err)
	conn.Close()

	_, err = unauthenticated.Write(make([]byte, 64))
	testutil.RequireNoError(t, err)
	if got, _ := io.ReadAll(unauthenticated); strings.Contains(string(got), "hello") {
		t.Error("a client without the secret was served")
	}
	testutil.RequireNoError(t, writeKey(getKeyPath(dir, "c"), listener.Addr().(*net.TCPAddr).Port, "another"))
	if _, err := dialLoopback(t.Context(), dir, "c"); !errors.Is(err, ErrNoListener) {
		t.Errorf("a server without the secret: %v", err)
	}
}
