package stdio

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ptyKeepaliveFD is the descriptor number of Console.KeepaliveSocket in the container.
const ptyKeepaliveFD = 3

var errNoDescriptor = errors.New("socket message contains no file descriptor")

// Console receives the terminal of a new container from the OCI runtime.
//
// Closing the last master descriptor hangs up the terminal, which the supervisor's death must not cause. So a duplicate
// stays queued in a socket that the container holds, and the next supervisor gets it from there with MSG_PEEK.
type Console struct {
	// SocketPath is the value for the runtime's --console-socket flag.
	SocketPath string
	// KeepaliveSocket must become descriptor 3 of the container.
	KeepaliveSocket *os.File

	listenerFD int
	// senderFD is the peer of KeepaliveSocket.
	senderFD int
}

// NewConsole listens on a new Unix socket in socketDir.
func NewConsole(socketDir string) (*Console, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("create terminal keepalive socket: %w", err)
	}
	console := &Console{
		SocketPath:      filepath.Join(socketDir, rand.Text()[:12]+".tty"),
		KeepaliveSocket: os.NewFile(uintptr(pair[0]), "pty-keepalive"),
		senderFD:        pair[1],
	}
	console.listenerFD, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err == nil {
		address := &unix.SockaddrUnix{Name: console.SocketPath}
		err = errors.Join(unix.Bind(console.listenerFD, address), unix.Listen(console.listenerFD, 1))
	}
	if err != nil {
		console.Close()
		return nil, fmt.Errorf("create console socket: %w", err)
	}
	return console, nil
}

// ReceiveMaster returns the master side of the terminal. The runtime sends it before its create command exits.
func (c *Console) ReceiveMaster() (*os.File, error) {
	connFD, _, err := unix.Accept4(c.listenerFD, unix.SOCK_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("accept console connection: %w", err)
	}
	defer unix.Close(connFD)
	masterFD, err := peekDescriptor(connFD)
	if err != nil {
		return nil, fmt.Errorf("receive terminal: %w", err)
	}
	if err := unix.Sendmsg(c.senderFD, []byte{0}, unix.UnixRights(masterFD), nil, 0); err != nil {
		_ = unix.Close(masterFD)
		return nil, fmt.Errorf("send terminal to keepalive socket: %w", err)
	}
	return os.NewFile(uintptr(masterFD), "terminal"), nil
}

// Close closes the sockets and removes SocketPath. It does not affect the terminal.
func (c *Console) Close() {
	_ = errors.Join(unix.Close(c.listenerFD), unix.Close(c.senderFD), c.KeepaliveSocket.Close(), os.Remove(c.SocketPath))
}

// recoverTerminal returns the terminal master that is queued in the keepalive socket of a container.
func recoverTerminal(duplicateFD func(fd int) (*os.File, error)) (*os.File, error) {
	keepaliveSocket, err := duplicateFD(ptyKeepaliveFD)
	if err != nil {
		return nil, err
	}
	defer keepaliveSocket.Close()
	masterFD, err := peekDescriptor(int(keepaliveSocket.Fd()))
	if err != nil {
		return nil, err
	}
	// The container controls the socket and could have queued any descriptor. Only a terminal master supports TIOCGPTN.
	if _, err := unix.IoctlGetUint32(masterFD, unix.TIOCGPTN); err != nil {
		_ = unix.Close(masterFD)
		return nil, err
	}
	return os.NewFile(uintptr(masterFD), "terminal"), nil
}

// peekDescriptor returns a non-blocking duplicate of the descriptor that is queued in socketFD, and leaves it queued.
func peekDescriptor(socketFD int) (int, error) {
	const flags = unix.MSG_PEEK | unix.MSG_DONTWAIT | unix.MSG_CMSG_CLOEXEC
	control := make([]byte, unix.CmsgSpace(4))
	_, controlLength, _, _, err := unix.Recvmsg(socketFD, make([]byte, 1), control, flags)
	if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlLength])
	if err != nil || len(messages) == 0 {
		return 0, errNoDescriptor
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) == 0 {
		return 0, errNoDescriptor
	}
	return fds[0], unix.SetNonblock(fds[0], true)
}
