// Package probe runs one pod.Action for a probe or a lifecycle handler. It uses no proxy, leaves no connection open, and
// bounds the size of a response. The same failure always yields the same error text, which never includes the response
// body, because that may contain a secret.
package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"time"

	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

// The user agents have the kubelet's prefixes, because applications use those to filter their access logs.
const (
	userAgent        = "kube-probe/berth"
	handlerUserAgent = "kube-lifecycle/berth"
)

// Limits on an HTTP or gRPC response.
const (
	maxBodyBytes   = 10 << 10
	maxHeaderBytes = 256 << 10
)

// ErrNotRun is wrapped by an error of Target.Exec that says nothing about the command. RunAction preserves it.
var ErrNotRun = errors.New("the command could not be run")

// ErrTimedOut is wrapped by the error of an action that had no result at its deadline.
var ErrTimedOut = errors.New("timed out")

// dialError is a failure to connect, after which the server has seen no request.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

func isDialError(err error) bool {
	_, ok := errors.AsType[dialError](err)
	return ok
}

// Target is the container that an action runs against.
type Target struct {
	// Address is the pod's IP address or host name. Empty means 127.0.0.1.
	Address string
	// HostAddress is the IP address of a pod on the host's network. It is tried if Address accepts no connection.
	HostAddress string
	// Exec runs a command in the container and returns an error unless the exit code is 0. It kills the command when
	// ctx is done.
	Exec func(ctx context.Context, argv []string) error
}

func (t Target) formatAddress(host string, port uint16) string {
	return net.JoinHostPort(cmp.Or(host, t.Address, "127.0.0.1"), strconv.Itoa(int(port)))
}

// RunAction runs the action of a probe within the deadline of ctx, and returns nil if it succeeds.
func RunAction(ctx context.Context, action pod.Action, target Target) error {
	return runWithFallback(ctx, action, target, sendProbeRequest)
}

// RunHandler is RunAction for a postStart or preStop handler, for which any HTTP response is a success.
func RunHandler(ctx context.Context, action pod.Action, target Target) error {
	return runWithFallback(ctx, action, target, sendHandlerRequest)
}

// runWithFallback tries target.HostAddress second, because a server may accept its probe only from loopback.
func runWithFallback(ctx context.Context, action pod.Action, target Target, send requestSender) error {
	err := runAtAddress(ctx, action, target, send)
	hasOwnHost := action.HTTP != nil && action.HTTP.Host != "" || action.TCP != nil && action.TCP.Host != ""
	if !isDialError(err) || target.HostAddress == "" || hasOwnHost {
		return err
	}
	if fallbackErr := runAtAddress(ctx, action, Target{Address: target.HostAddress}, send); !isDialError(fallbackErr) {
		return fallbackErr
	}
	return err
}

func runAtAddress(ctx context.Context, action pod.Action, target Target, send requestSender) error {
	switch {
	case action.HTTP != nil:
		return checkHTTP(ctx, action.HTTP, target, send)
	case action.TCP != nil:
		address := target.formatAddress(action.TCP.Host, action.TCP.Port)
		return wrapError(ctx, "connect to "+address, checkTCP(ctx, address))
	case action.GRPC != nil:
		address := target.formatAddress("", action.GRPC.Port)
		return wrapError(ctx, "gRPC health check of "+address, checkGRPC(ctx, address, action.GRPC.Service))
	case len(action.Exec) > 0:
		return wrapError(ctx, "run "+action.Exec[0], target.Exec(ctx, action.Exec))
	}
	syncutil.Sleep(ctx, action.Sleep)
	return wrapError(ctx, "sleep "+action.Sleep.String(), ctx.Err())
}

func checkTCP(ctx context.Context, address string) error {
	conn, err := dialTarget(ctx, "tcp", address)
	if err == nil {
		conn.Close()
	}
	return err
}

func dialTarget(ctx context.Context, network, address string) (net.Conn, error) {
	return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
}

// wrapError prefixes err with operation. It removes the wrappers that repeat the address or include the ephemeral local
// port, which would make the text differ between attempts.
func wrapError(ctx context.Context, operation string, err error) error {
	if err == nil {
		return nil
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) && !errors.Is(err, ErrNotRun) {
		return fmt.Errorf("%s: %w", operation, ErrTimedOut)
	}
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		err = opErr.Err
		if syscallErr, ok := errors.AsType[*os.SyscallError](err); ok {
			err = syscallErr.Err
		}
		if opErr.Op == "dial" {
			err = dialError{err}
		}
	}
	return fmt.Errorf("%s: %w", operation, err)
}
