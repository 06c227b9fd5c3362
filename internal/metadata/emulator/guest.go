package emulator

import (
	"cmp"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"berth/internal/metadata"
)

const (
	guestQueriesPerMinute = 10
	guestQueriesPerSecond = 3
)

type guestAttributes struct {
	// values is keyed by "NAMESPACE/KEY".
	values map[string]string
	// queryTimes holds the times of the queries that were allowed in the last minute.
	queryTimes []time.Time
}

// GetGuestAttribute reads "NAMESPACE/KEY" as the Compute API would, without counting against the VM's rate limit.
func (s *Server) GetGuestAttribute(path string) (string, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, ok := s.guest.values[path]
	return value, ok
}

func (s *Server) serveGuestAttribute(r *http.Request, path string) response {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxValueBytes+1))
	s.mu.Lock()
	defer s.mu.Unlock()
	g := &s.guest
	const key = metadata.KeyGuestAttributes
	if on, _ := metadata.ParseBool(cmp.Or(s.instance[key], s.project[key])); !on {
		return newErrorResponse(http.StatusForbidden)
	}
	if !g.allowQuery() {
		return newErrorResponse(http.StatusTooManyRequests)
	}
	if r.Method == http.MethodGet {
		return g.buildTree().readPath("all/"+path, r.URL.Query())
	}
	namespace, name, _ := strings.Cut(path, "/")
	if err != nil || len(body) > maxValueBytes || !isValidKey(namespace) || !isValidKey(name) {
		return newErrorResponse(http.StatusBadRequest)
	}
	switch r.Method {
	case http.MethodPut:
		g.values[path] = string(body)
	case http.MethodDelete:
		delete(g.values, path)
	default:
		return newErrorResponse(http.StatusMethodNotAllowed)
	}
	return newTextResponse("")
}

// allowQuery reports whether a query is within both rate limits, and records it if so.
func (g *guestAttributes) allowQuery() bool {
	g.queryTimes = slices.DeleteFunc(g.queryTimes, func(t time.Time) bool { return time.Since(t) >= time.Minute })
	n := len(g.queryTimes)
	if n >= guestQueriesPerMinute || n >= guestQueriesPerSecond && time.Since(g.queryTimes[n-guestQueriesPerSecond]) < time.Second {
		return false
	}
	g.queryTimes = append(g.queryTimes, time.Now())
	return true
}

func (g *guestAttributes) buildTree() directory {
	all := userDirectory{}
	for path, value := range g.values {
		namespace, name, _ := strings.Cut(path, "/")
		if all[namespace] == nil {
			all[namespace] = userDirectory{}
		}
		listChildren(all[namespace])[name] = value
	}
	return directory{"all": all}
}
