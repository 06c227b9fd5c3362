// Package httpserver serves HTTP to unauthenticated clients, with limits that keep them from exhausting the agent's resources.
package httpserver

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"
)

const maxHeaderBytes = 8 << 10

// Limits applies to the clients of one server.
type Limits struct {
	MaxConnections int
	// Timeout applies separately to reading a request and to writing its response.
	Timeout time.Duration
}

// Serve serves handler on listener until ctx is done, and then returns nil. It closes listener.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, limits Limits) error {
	server := &http.Server{Handler: handler, ReadTimeout: limits.Timeout, WriteTimeout: limits.Timeout, MaxHeaderBytes: maxHeaderBytes}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(netutil.LimitListener(listener, limits.MaxConnections)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
