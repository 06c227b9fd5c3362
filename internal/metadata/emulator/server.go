// Package emulator is a metadata server for machines outside Compute Engine, which `berth dev` runs. It implements the real
// server's documented rules, limits and errors.
//
// As on a real VM, guest attributes are off until the key enable-guest-attributes is TRUE.
package emulator

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"time"

	"berth/internal/metadata"
)

// Compute Engine's metadata limits.
const (
	maxKeyBytes   = 128
	maxValueBytes = 256 << 10
	maxTotalBytes = 512 << 10
)

var keyPattern = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// Server is one VM's metadata server. It is safe for concurrent use.
type Server struct {
	listener  net.Listener
	http      *http.Server
	serveDone chan struct{}

	mu sync.Mutex
	// changed is closed and replaced after each state change, which wakes the pending long polls.
	changed           chan struct{}
	instance, project map[string]string
	machine           Machine
	guest             guestAttributes
}

// Machine is the VM's identity, disks and service account.
type Machine struct {
	metadata.Identity
	Disks []metadata.Disk
	// Token is empty for a VM without a service account.
	Token  string
	Scopes []string
	// Preempted is set from the preemption notice.
	Preempted bool
}

// DefaultMachine returns the Machine of a new server.
func DefaultMachine() Machine {
	return Machine{
		InstanceID: "1000000000000000001", Name: "local", Zone: "local-zone1-a", Project: "local-project",
		Disks:  []metadata.Disk{{DeviceName: "persistent-disk-0", Mode: "READ_WRITE"}},
		Token:  "local-token",
		Scopes: []string{"https://www.googleapis.com/auth/devstorage.read_only", "https://www.googleapis.com/auth/logging.write"},
	}
}

// Start serves on a TCP address, such as "127.0.0.1:0", until Close.
func Start(address string) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("start the local metadata server: %w", err)
	}
	return Serve(listener), nil
}

// Middleware wraps the server's HTTP handler.
type Middleware func(next http.Handler) http.Handler

// Serve serves on listener until Close. Each middleware wraps those before it.
func Serve(listener net.Listener, middlewares ...Middleware) *Server {
	s := &Server{
		listener: listener, serveDone: make(chan struct{}), changed: make(chan struct{}),
		instance: map[string]string{}, project: map[string]string{}, machine: DefaultMachine(),
		guest: guestAttributes{values: map[string]string{}},
	}
	var handler http.Handler = http.HandlerFunc(s.serveRequest)
	for _, wrap := range middlewares {
		handler = wrap(handler)
	}
	s.http = &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go func() {
		defer close(s.serveDone)
		_ = s.http.Serve(listener) // returns http.ErrServerClosed after Close
	}()
	return s
}

// Addr returns the listen address, in the format of GCE_METADATA_HOST.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Close closes the listener and all connections.
func (s *Server) Close() error {
	err := s.http.Close()
	<-s.serveDone
	return err
}

// SetInstanceAttribute sets an instance attribute. It returns an error if that would exceed a Compute Engine limit.
func (s *Server) SetInstanceAttribute(key, value string) error {
	return s.setAttribute(s.instance, key, value)
}

// SetProjectAttribute sets a project attribute. It returns an error if that would exceed a Compute Engine limit.
func (s *Server) SetProjectAttribute(key, value string) error {
	return s.setAttribute(s.project, key, value)
}

// ReplaceInstanceAttributes atomically replaces all instance attributes, as the Compute API does. On error nothing changes.
func (s *Server) ReplaceInstanceAttributes(attrs map[string]string) error {
	if err := checkLimits(attrs); err != nil {
		return err
	}
	s.updateState(func() {
		clear(s.instance)
		maps.Copy(s.instance, attrs)
	})
	return nil
}

// DeleteInstanceAttribute removes an instance attribute.
func (s *Server) DeleteInstanceAttribute(key string) {
	s.updateState(func() { delete(s.instance, key) })
}

// SetMachine replaces the VM's identity, disks and service account.
func (s *Server) SetMachine(m Machine) {
	m.Disks = slices.Clone(m.Disks)
	m.Scopes = slices.Clone(m.Scopes)
	s.updateState(func() { s.machine = m })
}

func (s *Server) setAttribute(attrs map[string]string, key, value string) (err error) {
	s.updateState(func() {
		next := maps.Clone(attrs)
		next[key] = value
		err = checkLimits(next)
		if err == nil {
			attrs[key] = value
		}
	})
	return err
}

func isValidKey(key string) bool { return len(key) <= maxKeyBytes && keyPattern.MatchString(key) }

func checkLimits(attrs map[string]string) error {
	total := 0
	for key, value := range attrs {
		if !isValidKey(key) {
			return fmt.Errorf("metadata key %q: use 1 to %d letters, digits, '-' or '_'", key, maxKeyBytes)
		}
		if len(value) > maxValueBytes {
			return fmt.Errorf("metadata key %s: value size %d exceeds the limit of %d bytes", key, len(value), maxValueBytes)
		}
		total += len(key) + len(value)
	}
	if total > maxTotalBytes {
		return fmt.Errorf("total metadata size %d would exceed the limit of %d bytes", total, maxTotalBytes)
	}
	return nil
}

// updateState calls edit with s.mu held, and wakes the pending long polls.
func (s *Server) updateState(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	close(s.changed)
	s.changed = make(chan struct{})
}
