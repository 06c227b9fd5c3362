package localsock

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"berth/internal/platform/syncutil"
)

const retryInterval = 10 * time.Millisecond

// getKeyPath returns the path of the file that contains "PORT SECRET\n". Each listener generates a new secret.
func getKeyPath(dir, name string) string { return filepath.Join(dir, name+".key") }

// Each MAC includes the sender's role, which prevents reflection attacks.
const (
	roleServer = "server"
	roleClient = "client"
)

// authenticatePeer performs mutual HMAC challenge-response authentication on conn. It never sends secret.
func authenticatePeer(ctx context.Context, conn net.Conn, secret, localRole, peerRole string) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	exchange := func(sent []byte) ([]byte, error) {
		if _, err := conn.Write(sent); err != nil {
			return nil, err
		}
		received := make([]byte, len(sent))
		_, err := io.ReadFull(conn, received)
		return received, err
	}
	computeMAC := func(role string, senderNonce, receiverNonce []byte) []byte {
		mac := hmac.New(sha256.New, []byte(secret))
		fmt.Fprintf(mac, "%s %x %x", role, senderNonce, receiverNonce)
		return mac.Sum(nil)
	}

	localNonce := make([]byte, sha256.Size)
	rand.Read(localNonce)
	peerNonce, err := exchange(localNonce)
	if err != nil {
		return err
	}
	peerMAC, err := exchange(computeMAC(localRole, localNonce, peerNonce))
	switch {
	case err != nil:
		return err
	case !hmac.Equal(peerMAC, computeMAC(peerRole, peerNonce, localNonce)):
		return errors.New("peer authentication failed: MAC mismatch")
	case !stop():
		return ctx.Err()
	}
	return nil
}

func dialLoopback(ctx context.Context, dir, name string) (net.Conn, error) {
	key, err := os.ReadFile(getKeyPath(dir, name))
	if errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	var (
		port   int
		secret string
	)
	if _, err := fmt.Sscanf(string(key), "%d %s\n", &port, &secret); err != nil {
		return nil, ErrNoListener // the key file is missing or partially written
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err == nil {
		err = authenticatePeer(ctx, conn, secret, roleClient, roleServer)
		if err == nil {
			return conn, nil
		}
		conn.Close()
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// Another program may have reused the port of an exited listener.
	return nil, fmt.Errorf("%w: %w", ErrNoListener, err)
}

// loopbackListener returns only authenticated connections. Handshakes run concurrently, so an idle client blocks no other.
type loopbackListener struct {
	net.Listener
	authenticated chan net.Conn
	closed        <-chan struct{}
	cancel        context.CancelFunc
	goroutines    sync.WaitGroup
}

func listenLoopback(dir, name string) (net.Listener, error) {
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	secret := rand.Text()
	if err := writeKey(getKeyPath(dir, name), tcp.Addr().(*net.TCPAddr).Port, secret); err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &loopbackListener{Listener: tcp, authenticated: make(chan net.Conn), closed: ctx.Done(), cancel: cancel}
	l.goroutines.Go(func() {
		for ctx.Err() == nil {
			if conn, err := tcp.Accept(); err == nil {
				l.goroutines.Go(func() { l.handleConnection(ctx, conn, secret) })
			} else {
				syncutil.Sleep(ctx, retryInterval) // Accept can fail temporarily, for example when handles are exhausted
			}
		}
	})
	return l, nil
}

func writeKey(path string, port int, secret string) error {
	// Windows cannot delete the old file while a client has it open, so retry.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist); err = os.Remove(path) {
		if !syncutil.Sleep(ctx, retryInterval) {
			return err
		}
	}
	file, err := createPrivateFile(path)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%d %s\n", port, secret)
	return errors.Join(err, file.Close())
}

func (l *loopbackListener) handleConnection(ctx context.Context, conn net.Conn, secret string) {
	if authenticatePeer(ctx, conn, secret, roleServer, roleClient) == nil {
		select {
		case l.authenticated <- conn:
			return
		case <-ctx.Done():
		}
	}
	conn.Close()
}

func (l *loopbackListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.authenticated:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *loopbackListener) Close() error {
	l.cancel()
	defer l.goroutines.Wait()
	return l.Listener.Close()
}
