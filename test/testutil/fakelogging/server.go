// Package fakelogging is a fake of Cloud Logging. It serves entries.write over REST and gRPC with the real service's schema,
// limits and errors, and deduplicates entries by insert ID and timestamp. It serves entries.list over REST, with its query
// language, paging and quota. It accepts any bearer token.
//
// Pod output arrives over REST, and the agent's own log over gRPC.
package fakelogging

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/logging/apiv2/loggingpb"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Host is the host name of the real service.
const Host = "logging.googleapis.com"

const (
	maxRequestBytes    = 10_000_000
	maxEntryBytes      = 256 << 10
	maxLabels          = 64
	maxLabelKeyBytes   = 512
	maxLabelValueBytes = 64 << 10
)

// Entry is a log entry, with the request's default log name, resource and labels applied.
type Entry = loggingpb.LogEntry

// Server is an http.Handler. Its methods can be called concurrently.
type Server struct {
	rpc            *grpc.Server
	logNamePattern *regexp.Regexp

	mu             sync.Mutex
	fault          codes.Code
	entries        []*Entry
	storedKeys     map[string]bool
	duplicateCount int

	readOptions    ReadOptions
	readTimes      []time.Time
	throttledCount int
	cursors        map[string]pageCursor
	fieldsByEntry  map[*Entry]map[string]any
}

// New returns a server with no entries.
func New() *Server {
	s := &Server{
		rpc: grpc.NewServer(grpc.MaxRecvMsgSize(maxRequestBytes)), storedKeys: map[string]bool{},
		cursors: map[string]pageCursor{}, fieldsByEntry: map[*Entry]map[string]any{},
		logNamePattern: regexp.MustCompile(`^projects/[^/]+/logs/([\w.-]|%2F){1,511}$`),
	}
	loggingpb.RegisterLoggingServiceV2Server(s.rpc, &grpcService{server: s})
	return s
}

// SetFault makes every call fail with code: PermissionDenied, ResourceExhausted or Unavailable. OK clears the fault.
func (s *Server) SetFault(code codes.Code) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = code
}

// ListEntries returns the entries of a log, such as "cos_containers", in arrival order.
func (s *Server) ListEntries(log string) []*Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.entries), func(e *Entry) bool { return !strings.HasSuffix(e.LogName, "/logs/"+log) })
}

// DuplicateCount returns the number of received entries that were already stored.
func (s *Server) DuplicateCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.duplicateCount
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case !strings.HasPrefix(r.Header.Get("Authorization"), "Bearer "):
		writeResponse(w, status.New(codes.Unauthenticated, "Request is missing required authentication credential."))
	case strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc"):
		s.rpc.ServeHTTP(w, r)
	case r.Method == http.MethodPost && r.URL.Path == "/v2/entries:write":
		var req loggingpb.WriteLogEntriesRequest
		if decodeRequest(w, r, &req) {
			writeResponse(w, s.WriteEntries(&req))
		}
	case r.Method == http.MethodPost && r.URL.Path == "/v2/entries:list":
		s.serveList(w, r)
	default:
		http.NotFound(w, r)
	}
}

func (s *Server) serveList(w http.ResponseWriter, r *http.Request) {
	var req loggingpb.ListLogEntriesRequest
	if !decodeRequest(w, r, &req) {
		return
	}
	response, result := s.QueryEntries(&req)
	if result != nil {
		writeResponse(w, result)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, protojson.Format(response))
}

// decodeRequest parses the body of r into req. If that fails, it writes the error response and returns false.
func decodeRequest(w http.ResponseWriter, r *http.Request, req proto.Message) bool {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err == nil {
		err = protojson.Unmarshal(body, req)
	}
	if err != nil {
		writeResponse(w, status.New(codes.InvalidArgument, "Invalid JSON payload received. "+err.Error()))
	}
	return err == nil
}

func writeResponse(w http.ResponseWriter, result *status.Status) {
	w.Header().Set("Content-Type", "application/json")
	code, failed := map[codes.Code]int{
		codes.InvalidArgument:   http.StatusBadRequest,
		codes.Unauthenticated:   http.StatusUnauthorized,
		codes.PermissionDenied:  http.StatusForbidden,
		codes.ResourceExhausted: http.StatusTooManyRequests,
		codes.Unavailable:       http.StatusServiceUnavailable,
	}[result.Code()]
	if !failed {
		fmt.Fprint(w, "{}")
		return
	}
	body := result.Proto()
	body.Code = int32(code)
	w.WriteHeader(code)
	fmt.Fprintf(w, `{"error": %s}`, protojson.Format(body))
}

type grpcService struct {
	loggingpb.UnimplementedLoggingServiceV2Server
	server *Server
}

func (s *grpcService) WriteLogEntries(
	_ context.Context, req *loggingpb.WriteLogEntriesRequest,
) (*loggingpb.WriteLogEntriesResponse, error) {
	return &loggingpb.WriteLogEntriesResponse{}, s.server.WriteEntries(req).Err()
}

// WriteEntries implements entries.write. It returns nil on success.
func (s *Server) WriteEntries(req *loggingpb.WriteLogEntriesRequest) *status.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fault != codes.OK {
		return status.New(s.fault, s.fault.String())
	}
	entryErrors := map[int32]*statuspb.Status{}
	var result *status.Status
	for i, e := range req.Entries {
		applyRequestDefaults(e, req)
		if violation := s.validateEntry(e); violation != "" {
			result = status.New(codes.InvalidArgument, violation)
			entryErrors[int32(i)] = result.Proto()
		}
	}
	if result != nil && !req.PartialSuccess {
		return result
	}
	for i, e := range req.Entries {
		if entryErrors[int32(i)] == nil {
			s.storeEntry(e)
		}
	}
	if result != nil {
		result, _ = result.WithDetails(&loggingpb.WriteLogEntriesPartialErrors{LogEntryErrors: entryErrors}) // fails only for codes.OK
	}
	return result
}

func applyRequestDefaults(e *Entry, req *loggingpb.WriteLogEntriesRequest) {
	if e.LogName == "" {
		e.LogName = req.LogName
	}
	if e.Resource == nil {
		e.Resource = req.Resource
	}
	labels := map[string]string{}
	maps.Copy(labels, req.Labels)
	maps.Copy(labels, e.Labels)
	e.Labels = labels
}

// validateEntry returns the service's error message for e, or "" if e is valid.
func (s *Server) validateEntry(e *Entry) string {
	for key, value := range e.Labels {
		if len(key) > maxLabelKeyBytes || len(value) > maxLabelValueBytes || len(e.Labels) > maxLabels {
			return "Log entry has too many labels, or one that is too long"
		}
	}
	switch {
	case !s.logNamePattern.MatchString(e.LogName):
		return "Received unexpected value parsing name " + e.LogName
	case e.Resource.GetType() == "":
		return "Log entry has no resource"
	case proto.Size(e) > maxEntryBytes:
		return fmt.Sprintf("Log entry with size %d exceeds maximum size of 256.0K", proto.Size(e))
	case time.Until(e.Timestamp.AsTime()) > 24*time.Hour:
		return "Log entry's timestamp is more than a day in the future"
	}
	return ""
}

func (s *Server) storeEntry(e *Entry) {
	key := e.InsertId + e.Timestamp.AsTime().String()
	if e.InsertId != "" && s.storedKeys[key] {
		s.duplicateCount++
		return
	}
	s.storedKeys[key] = true
	e.ReceiveTimestamp = timestamppb.New(time.Now().Add(s.readOptions.IngestionDelay))
	s.entries = append(s.entries, e)
}
