package fakecompute

import (
	"net/http"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
)

const maxWaitDuration = 2 * time.Minute

type operation struct {
	compute.Operation
	location string
	done     chan struct{}
}

// startOperation returns a running operation. After Options.OperationDuration it calls effect with s.mu held, and completes.
func (s *Server) startOperation(r *http.Request, effect func() *apiError) *compute.Operation {
	op := &operation{location: r.PathValue("location"), done: make(chan struct{})}
	op.Name = "operation-" + s.generateID()
	op.Status = "RUNNING"
	if strings.Contains(r.URL.Path, "/regions/") {
		op.Region = projectURL + "/regions/" + op.location
	} else {
		op.Zone = projectURL + "/zones/" + op.location
	}
	s.operations[op.Name] = op
	time.AfterFunc(s.options.OperationDuration, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if apiErr := effect(); apiErr != nil {
			op.HttpErrorStatusCode = int64(apiErr.code)
			op.Error = &compute.OperationError{Errors: []*compute.OperationErrorErrors{{Code: apiErr.reason, Message: apiErr.message}}}
		}
		op.Status = "DONE"
		close(op.done)
	})
	return &op.Operation
}

// waitForOperation releases s.mu while it blocks.
func (s *Server) waitForOperation(r *http.Request) (*compute.Operation, *apiError) {
	op := s.operations[r.PathValue("name")]
	if op == nil || op.location != r.PathValue("location") {
		return nil, newNotFoundError(r)
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-op.done:
	case <-time.After(maxWaitDuration):
	case <-r.Context().Done():
	}
	return &op.Operation, nil
}
