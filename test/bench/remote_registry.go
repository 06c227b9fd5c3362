//go:build linux

package main

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// The link to the remote registry.
const (
	remoteRoundTrip           = 30 * time.Millisecond
	remoteBytesPerSecondLimit = 20_000_000
)

// startRemoteProxy returns a proxy of the registry at host. Each request takes a round trip, and the first one of a connection
// takes another. The kernel paces each connection.
func startRemoteProxy(host string) *httptest.Server {
	type handshakeKey struct{}
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: host})
	forward.ErrorLog = log.New(io.Discard, "", 0) // a client closes the connection of a range that it no longer needs
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Context().Value(handshakeKey{}).(*sync.Once).Do(func() { time.Sleep(remoteRoundTrip) })
		time.Sleep(remoteRoundTrip)
		forward.ServeHTTP(w, r)
	}))
	server.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if err := limitSendRate(conn.(*net.TCPConn)); err != nil {
			log.Fatal("limit the rate of a connection: ", err)
		}
		return context.WithValue(ctx, handshakeKey{}, new(sync.Once))
	}
	server.Start()
	return server
}

func limitSendRate(conn *net.TCPConn) (err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	if controlErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, remoteBytesPerSecondLimit)
	}); controlErr != nil {
		return controlErr
	}
	return err
}

func newRemoteStartScenario(name imageName) func(*scenarioRun) error {
	return func(run *scenarioRun) error {
		source, err := run.ensureImage(name)
		if err != nil {
			return err
		}
		proxy := startRemoteProxy(run.registry.Host)
		defer proxy.Close()
		source.ref = strings.Replace(source.ref, run.registry.Host, proxy.Listener.Addr().String(), 1)
		columns := run.columns
		if slices.Contains(columns, containerdColumn) {
			columns = append(slices.Clone(columns), rangesColumn)
		}
		r := run.addRow("Remote cold start, "+source.title, millis,
			newSpeedupTarget(2, rangesColumn), newSpeedupTarget(5, dockerColumn, podmanColumn))
		return run.sampleColdStarts(r, columns, source, name == hugeImage)
	}
}
