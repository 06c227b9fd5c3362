package plugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/grpc"

	"berth/internal/api/pluginpb"
)

const (
	protocolUnix = "unix"
	protocolTCP  = "tcp"
	// maxConcurrentStreams bounds the resources of one connection, which over TCP may come from any local user.
	maxConcurrentStreams = 16
)

// Serve handles the guest agent's RPCs until ctx is done, and then stops the agent. It retries a failed listen
// indefinitely, because the guest agent recovers much faster from a missing socket than from a plugin that exits.
func Serve(ctx context.Context, opts Options) {
	listeners, err := openListeners(opts.Protocol, opts.Address)
	if err != nil {
		opts.Logger.Error("failed to listen for the guest agent; retrying with backoff", "address", opts.Address, "error", err)
	}
	backoff := newRetryBackoff()
	for err != nil {
		if !backoff.Sleep(ctx) {
			return
		}
		listeners, err = openListeners(opts.Protocol, opts.Address)
	}

	service := newService(ctx, opts)
	server := grpc.NewServer(grpc.MaxConcurrentStreams(maxConcurrentStreams), grpc.ReadBufferSize(0), grpc.WriteBufferSize(0))
	pluginpb.RegisterGuestAgentPluginServer(server, service)
	var acceptLoops sync.WaitGroup
	for _, listener := range listeners {
		acceptLoops.Go(func() {
			if err := server.Serve(listener); err != nil && ctx.Err() == nil {
				opts.Logger.Error("guest agent listener failed", "address", listener.Addr().String(), "error", err)
			}
		})
	}
	<-ctx.Done()
	server.Stop()
	acceptLoops.Wait()
	service.stopAgent(context.Background())
}

func openListeners(protocol, address string) ([]net.Listener, error) {
	switch protocol {
	case protocolUnix:
		return listenUnix(address)
	case protocolTCP:
		return listenLoopback(address)
	}
	return nil, fmt.Errorf("unsupported protocol %q: expected unix or tcp", protocol)
}

func listenUnix(path string) ([]net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	// A killed plugin leaves a stale socket. A non-empty file cannot be a socket, and is not removed.
	if info, err := os.Lstat(path); err == nil && info.Size() == 0 {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // At Close, path may already be the socket of the next plugin process.
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return []net.Listener{listener}, nil
}

// listenLoopback listens on the port of address, on loopback only, although the guest agent passes a wildcard address. It
// tries IPv4 and IPv6 and needs one to succeed: the guest agent may dial either family, and a VM may lack one.
func listenLoopback(address string) ([]net.Listener, error) {
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	var listeners []net.Listener
	var errs []error
	for _, host := range []string{"127.0.0.1", "::1"} {
		if listener, err := net.Listen("tcp", net.JoinHostPort(host, port)); err != nil {
			errs = append(errs, err)
		} else {
			listeners = append(listeners, listener)
		}
	}
	if len(listeners) == 0 {
		return nil, errors.Join(errs...)
	}
	return listeners, nil
}
