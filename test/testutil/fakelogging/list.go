package fakelogging

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"cloud.google.com/go/logging/apiv2/loggingpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
)

// The limits of entries.list.
const (
	maxFilterLength   = 20000
	defaultPageSize   = 50
	maxPageSize       = 1000
	maxResourceNames  = 100
	maxReadsPerMinute = 60
)

// ReadOptions selects behaviors of entries.list that the real service shows only at times.
type ReadOptions struct {
	// IngestionDelay is the time from the write of an entry until its receiveTimestamp, and VisibilityDelay is the time from then
	// until it appears in results.
	IngestionDelay, VisibilityDelay time.Duration
	// MaxPageSize, unless 0, makes pages shorter than requested.
	MaxPageSize int
	// StartsWithEmptyPage makes each first page empty, as when the search has run out of time.
	StartsWithEmptyPage bool
	// DeniesReads refuses entries.list, as for a caller that lacks logging.logEntries.list.
	DeniesReads bool
}

// SetReadOptions replaces the options.
func (s *Server) SetReadOptions(options ReadOptions) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readOptions = options
}

// CountReads returns the number of entries.list calls that were within the quota, and the number that exceeded it.
func (s *Server) CountReads() (acceptedCount, throttledCount int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.readTimes), s.throttledCount
}

// pageCursor is the meaning of a page token.
type pageCursor struct {
	requestHash [sha256.Size]byte
	// last is the entry after which the page starts, or nil.
	last *Entry
}

// QueryEntries implements entries.list.
func (s *Server) QueryEntries(req *loggingpb.ListLogEntriesRequest) (*loggingpb.ListLogEntriesResponse, *status.Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if result := s.admitRead(); result != nil {
		return nil, result
	}
	if violation := validateListRequest(req); violation != "" {
		return nil, status.New(codes.InvalidArgument, violation)
	}
	matches, err := parseFilter(req.Filter)
	if err != nil {
		return nil, status.New(codes.InvalidArgument, "Unparseable filter: "+err.Error())
	}
	cursor := pageCursor{requestHash: sha256.Sum256(fmt.Appendf(nil, "%q %q %q", req.ResourceNames, req.Filter, req.OrderBy))}
	if req.PageToken != "" {
		if s.cursors[req.PageToken].requestHash != cursor.requestHash {
			return nil, status.New(codes.InvalidArgument, "page_token doesn't match arguments of the request")
		}
		cursor = s.cursors[req.PageToken]
	} else if s.readOptions.StartsWithEmptyPage {
		return &loggingpb.ListLogEntriesResponse{NextPageToken: s.createPageToken(cursor)}, nil
	}

	response := &loggingpb.ListLogEntriesResponse{Entries: s.selectEntries(req, matches, cursor.last)}
	pageSize := min(cmp.Or(int(req.PageSize), defaultPageSize), cmp.Or(s.readOptions.MaxPageSize, maxPageSize))
	if len(response.Entries) > pageSize {
		response.Entries = response.Entries[:pageSize]
		cursor.last = response.Entries[pageSize-1]
		response.NextPageToken = s.createPageToken(cursor)
	}
	return response, nil
}

// admitRead counts a call against the quota, and returns nil if it may proceed.
func (s *Server) admitRead() *status.Status {
	switch count := len(s.readTimes); {
	case s.fault != codes.OK:
		return status.New(s.fault, s.fault.String())
	case s.readOptions.DeniesReads:
		return status.New(codes.PermissionDenied, "Permission denied for all log views")
	case count >= maxReadsPerMinute && time.Since(s.readTimes[count-maxReadsPerMinute]) < time.Minute:
		s.throttledCount++
		return status.New(codes.ResourceExhausted, "Quota exceeded for quota metric 'Read requests' and limit 'Read requests per minute'")
	}
	s.readTimes = append(s.readTimes, time.Now())
	return nil
}

func validateListRequest(req *loggingpb.ListLogEntriesRequest) string {
	switch {
	case len(req.ResourceNames) == 0 || len(req.ResourceNames) > maxResourceNames:
		return "resource_names must have between 1 and 100 elements"
	case utf8.RuneCountInString(req.Filter) > maxFilterLength:
		return "Filter cannot be longer than 20000 characters"
	case req.PageSize < 0 || req.PageSize > maxPageSize:
		return "page_size must be between 0 and 1000"
	case !slices.Contains([]string{"", "timestamp asc", "timestamp desc"}, req.OrderBy):
		return "order_by must be 'timestamp asc' or 'timestamp desc'"
	}
	return ""
}

func (s *Server) createPageToken(cursor pageCursor) string {
	token := fmt.Sprint("page-", len(s.cursors))
	s.cursors[token] = cursor
	return token
}

// selectEntries returns the visible entries of req that follow last, in the requested order.
func (s *Server) selectEntries(req *loggingpb.ListLogEntriesRequest, matches predicate, last *Entry) []*Entry {
	compareEntries := func(a, b *Entry) int {
		if req.OrderBy == "timestamp desc" {
			a, b = b, a
		}
		return cmp.Or(a.Timestamp.AsTime().Compare(b.Timestamp.AsTime()), cmp.Compare(a.InsertId, b.InsertId))
	}
	var selected []*Entry
	for _, entry := range s.entries {
		parent, _, _ := strings.Cut(entry.LogName, "/logs/")
		isVisible := time.Since(entry.ReceiveTimestamp.AsTime()) >= s.readOptions.VisibilityDelay
		if isVisible && slices.Contains(req.ResourceNames, parent) && (last == nil || compareEntries(last, entry) < 0) &&
			matches(s.getFields(entry)) {
			selected = append(selected, entry)
		}
	}
	slices.SortFunc(selected, compareEntries)
	return selected
}

// getFields returns the JSON form of entry.
func (s *Server) getFields(entry *Entry) map[string]any {
	if s.fieldsByEntry[entry] == nil {
		fields := map[string]any{"severity": entry.Severity.String()}
		_ = json.Unmarshal([]byte(protojson.Format(entry)), &fields) // protojson writes valid JSON
		s.fieldsByEntry[entry] = fields
	}
	return s.fieldsByEntry[entry]
}
