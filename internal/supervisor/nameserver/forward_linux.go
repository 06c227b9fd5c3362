package nameserver

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"
)

const (
	// failoverTimeout is how long a server may take before the next one is tried. It is below the 5 s after which libc retries.
	failoverTimeout = 2 * time.Second
	// responseTimeout is how long the last server may take.
	responseTimeout = 10 * time.Second
	// idleTimeout closes a TCP connection on which no message has passed.
	idleTimeout = 30 * time.Second
	// maxDatagramBytes is the largest payload size that resolvers advertise with EDNS.
	maxDatagramBytes = 4096
	// idBytes is the size of the ID that starts a message, and lengthBytes that of the length that precedes it in TCP.
	idBytes     = 2
	lengthBytes = 2
)

// selectTimeout returns the timeout of the server at index in upstreams.
func selectTimeout(upstreams []netip.AddrPort, index int) time.Duration {
	if index < len(upstreams)-1 {
		return failoverTimeout
	}
	return responseTimeout
}

// forwardDatagram returns the unchanged response of the first of upstreams that sends one. It returns SERVFAIL if the last one is
// unreachable or there is none, and nil after a timeout, so that the client retries as it would without this server.
func forwardDatagram(ctx context.Context, request []byte, upstreams []netip.AddrPort) []byte {
	if len(request) < idBytes {
		return nil
	}
	var err error
	for i, upstream := range upstreams {
		var response []byte
		response, err = exchangeDatagram(ctx, request, upstream, selectTimeout(upstreams, i))
		if err == nil {
			return response
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return buildFailure(request)
}

// exchangeDatagram uses a new socket, so that each query has a random source port.
func exchangeDatagram(ctx context.Context, request []byte, upstream netip.AddrPort, timeout time.Duration) ([]byte, error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(upstream))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	if _, err := conn.Write(request); err != nil {
		return nil, err
	}
	buffer := make([]byte, maxDatagramBytes)
	for {
		byteCount, err := conn.Read(buffer)
		if err != nil || bytes.HasPrefix(buffer[:byteCount], request[:idBytes]) {
			return buffer[:byteCount], err
		}
	}
}

// serveStream serves one TCP connection and closes it. The requests for which answer returns nil go to one connection to an
// upstream server, whose responses are copied back as they arrive. Pipelining and zone transfers therefore work.
func serveStream(ctx context.Context, conn net.Conn, upstreams []netip.AddrPort, answer func(request []byte) []byte) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var copier sync.WaitGroup
	var upstream *net.TCPConn
	for {
		request, err := readMessage(conn)
		if err != nil {
			break
		}
		response := answer(request)
		if response == nil && upstream == nil {
			upstream = dialUpstream(ctx, upstreams)
			if upstream != nil {
				copier.Go(func() { copyMessages(conn, upstream) })
			} else {
				response = buildFailure(request)
			}
		}
		switch {
		case response != nil:
			err = writeMessage(conn, response)
		case upstream != nil:
			err = writeMessage(upstream, request)
		}
		if err != nil {
			break
		}
	}
	if upstream != nil {
		defer context.AfterFunc(ctx, func() { _ = upstream.Close() })()
		_ = upstream.CloseWrite() // The server closes the connection after its last response.
		copier.Wait()
	}
}

// dialUpstream returns nil if none of upstreams accepts a connection.
func dialUpstream(ctx context.Context, upstreams []netip.AddrPort) *net.TCPConn {
	for i, upstream := range upstreams {
		dialer := net.Dialer{Timeout: selectTimeout(upstreams, i)}
		if conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, upstream); err == nil {
			return conn
		}
	}
	return nil
}

// copyMessages closes both connections when either fails.
func copyMessages(client, upstream net.Conn) {
	defer client.Close()
	defer upstream.Close()
	for {
		message, err := readMessage(upstream)
		if err != nil || writeMessage(client, message) != nil {
			return
		}
	}
}

func readMessage(conn net.Conn) ([]byte, error) {
	if err := conn.SetReadDeadline(time.Now().Add(idleTimeout)); err != nil {
		return nil, err
	}
	var length [lengthBytes]byte
	if _, err := io.ReadFull(conn, length[:]); err != nil {
		return nil, err
	}
	message := make([]byte, binary.BigEndian.Uint16(length[:]))
	_, err := io.ReadFull(conn, message)
	return message, err
}

// writeMessage calls Write once, so concurrent calls do not interleave.
func writeMessage(conn net.Conn, message []byte) error {
	if err := conn.SetWriteDeadline(time.Now().Add(idleTimeout)); err != nil {
		return err
	}
	_, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...))
	return err
}
