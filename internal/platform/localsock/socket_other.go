//go:build !linux

package localsock

import (
	"context"
	"net"
)

func listenNative(dir, name string) (net.Listener, error) { return listenLoopback(dir, name) }

func dialNative(ctx context.Context, dir, name string) (net.Conn, error) {
	return dialLoopback(ctx, dir, name)
}
