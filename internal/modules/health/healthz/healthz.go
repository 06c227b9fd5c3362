// Package healthz is the HTTP endpoint for a load balancer's health checks. It is unauthenticated, so it reveals one bit:
// an unknown pod, an unready pod and a draining pod all get the same response.
package healthz

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"berth/internal/platform/httpserver"
	"berth/internal/pod"
)

const (
	maxConnections = 256
	requestTimeout = 5 * time.Second
)

// NewHandler serves /healthz/POD and /healthz. The response is 200 if at least one pod is selected and all selected pods
// are ready and not draining, and otherwise 503. Pods that have succeeded are ignored. listStatuses must exclude jobs.
func NewHandler(listStatuses func() []pod.Status, isDraining func(pod.Name) bool) http.Handler {
	handleCheck := func(writer http.ResponseWriter, request *http.Request) {
		selectedPod := pod.Name(request.PathValue("pod"))
		statusCode := http.StatusServiceUnavailable
		for _, status := range listStatuses() {
			if status.Phase == pod.PhaseSucceeded || selectedPod != "" && status.Name != selectedPod {
				continue
			}
			if !status.Ready || isDraining(status.Name) {
				statusCode = http.StatusServiceUnavailable
				break
			}
			statusCode = http.StatusOK
		}
		writer.Header().Set("Cache-Control", "no-store")
		writer.WriteHeader(statusCode)
		fmt.Fprintln(writer, http.StatusText(statusCode))
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", handleCheck)
	mux.HandleFunc("GET /healthz/{pod}", handleCheck)
	return mux
}

// Serve serves handler at the TCP address until ctx is done. It calls openPort to allow the port in the host's firewall,
// and calls the returned closePort before it returns.
func Serve(
	ctx context.Context, address string, handler http.Handler, openPort func(netip.AddrPort) (closePort func() error, err error),
) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("health endpoint: %w", err)
	}
	defer listener.Close()
	closePort, err := openPort(listener.Addr().(*net.TCPAddr).AddrPort())
	if err != nil {
		return fmt.Errorf("health endpoint: %w", err)
	}
	limits := httpserver.Limits{MaxConnections: maxConnections, Timeout: requestTimeout}
	if err := httpserver.Serve(ctx, listener, handler, limits); err != nil {
		return errors.Join(fmt.Errorf("health endpoint: %w", err), closePort())
	}
	return closePort()
}
