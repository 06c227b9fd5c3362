// Package fakemetadata wraps the metadata server emulator with fault injection and request counters for tests.
package fakemetadata

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"berth/internal/metadata/emulator"
)

// Machine is the identity, disks and service account that a server reports.
type Machine = emulator.Machine

// DefaultMachine returns the Machine of a new server.
func DefaultMachine() Machine { return emulator.DefaultMachine() }

// Server is a metadata server with fault injection. It is safe for concurrent use.
type Server struct {
	*emulator.Server

	mu    sync.Mutex
	fault Fault
	// faultCtx is canceled and replaced when a fault is set, which interrupts the pending long polls.
	faultCtx        context.Context
	interruptPolls  context.CancelFunc
	requestCount    int
	guestWriteTimes []time.Time
}

// Start serves on a TCP address, such as "127.0.0.1:0", until Close.
func Start(address string) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("start the fake metadata server: %w", err)
	}
	return Serve(listener), nil
}

// Serve serves on listener until Close.
func Serve(listener net.Listener) *Server {
	s := &Server{}
	s.faultCtx, s.interruptPolls = context.WithCancel(context.Background())
	s.Server = emulator.Serve(listener, s.wrapHandler)
	return s
}

// SetFault applies fault to every request, including pending long polls, until FaultNone is set.
func (s *Server) SetFault(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
	if fault != FaultNone {
		s.interruptPolls()
		s.faultCtx, s.interruptPolls = context.WithCancel(context.Background())
	}
}

// RequestCount returns the number of requests received.
func (s *Server) RequestCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requestCount
}

// GuestWriteTimes returns the time of each guest attribute write that reached the emulator, including those it rejected.
func (s *Server) GuestWriteTimes() []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.guestWriteTimes)
}

func (s *Server) wrapHandler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requestCount++
		s.mu.Unlock()
		w.Header().Set("Metadata-Flavor", "Google")
		for r.Context().Err() == nil {
			if s.tryServe(next, w, r) {
				return
			}
		}
	})
}

// tryServe applies the current fault or calls next. It returns false if a long poll was interrupted before it responded.
func (s *Server) tryServe(next http.Handler, w http.ResponseWriter, r *http.Request) bool {
	s.mu.Lock()
	fault, faultCtx := s.fault, s.faultCtx
	s.mu.Unlock()
	if fault.applyToRequest(w, r) {
		return true
	}
	s.recordGuestWrite(r)

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	stop := context.AfterFunc(faultCtx, cancel)
	defer stop()
	r = r.Clone(ctx)
	if fault == FaultNoWait {
		query := r.URL.Query()
		query.Del("wait_for_change")
		r.URL.RawQuery = query.Encode()
	}
	response := &trackedResponse{ResponseWriter: w}
	next.ServeHTTP(response, r)
	return response.headerWritten
}

func (s *Server) recordGuestWrite(r *http.Request) {
	if r.Method != http.MethodPut || !strings.Contains(r.URL.Path, "/instance/guest-attributes/") {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.guestWriteTimes = append(s.guestWriteTimes, time.Now())
}

// trackedResponse records whether the handler responded. The emulator calls WriteHeader for every response.
type trackedResponse struct {
	http.ResponseWriter
	headerWritten bool
}

func (r *trackedResponse) WriteHeader(code int) {
	r.headerWritten = true
	r.ResponseWriter.WriteHeader(code)
}
