package emulator

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const rootPath = "/computeMetadata/v1/"

// response is computed with the server's mutex held, and written after it is released.
type response struct {
	code              int
	contentType, body string
}

func newErrorResponse(code int) response {
	page := fmt.Sprintf("<!DOCTYPE html>\n<title>Error %d (%s)</title>\n", code, http.StatusText(code))
	return response{code: code, contentType: "text/html; charset=UTF-8", body: page}
}

func (r response) computeETag() string {
	sum := sha256.Sum256([]byte(r.body))
	return fmt.Sprintf("%x", sum[:8])
}

func (r response) writeTo(w http.ResponseWriter) {
	w.Header().Set("Content-Type", r.contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(r.body)))
	if r.code == http.StatusOK {
		w.Header().Set("ETag", r.computeETag())
	}
	w.WriteHeader(r.code)
	_, _ = w.Write([]byte(r.body)) // the client may have disconnected
}

func (s *Server) serveRequest(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Metadata-Flavor", "Google")
	path, versioned := strings.CutPrefix(r.URL.Path, rootPath)
	guestPath, isGuestPath := strings.CutPrefix(path, "instance/guest-attributes/")
	switch {
	case r.URL.Path == "/":
		newTextResponse("computeMetadata/\n").writeTo(w)
	case r.Header.Get("Metadata-Flavor") != "Google" || r.Header["X-Forwarded-For"] != nil:
		newErrorResponse(http.StatusForbidden).writeTo(w)
	case !versioned:
		newErrorResponse(http.StatusNotFound).writeTo(w)
	case isGuestPath:
		s.serveGuestAttribute(r, guestPath).writeTo(w)
	case r.Method != http.MethodGet:
		newErrorResponse(http.StatusMethodNotAllowed).writeTo(w)
	default:
		s.serveRead(w, r, path)
	}
}

// serveRead responds with the node at path. With wait_for_change it blocks until the ETag differs from last_etag, or until
// timeout_sec has passed.
func (s *Server) serveRead(w http.ResponseWriter, r *http.Request, path string) {
	query := r.URL.Query()
	waitForChange := strings.EqualFold(query.Get("wait_for_change"), "true")
	lastETag := query.Get("last_etag")
	var timeout <-chan time.Time
	if query.Has("timeout_sec") {
		seconds, err := strconv.ParseUint(query.Get("timeout_sec"), 10, 31)
		if err != nil {
			newErrorResponse(http.StatusBadRequest).writeTo(w)
			return
		}
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	for {
		s.mu.Lock()
		result := s.buildTree().readPath(path, query)
		changed := s.changed
		s.mu.Unlock()
		if lastETag == "" {
			lastETag = result.computeETag()
		}
		if result.code == http.StatusMovedPermanently {
			w.Header().Set("Location", rootPath+path+"/?"+r.URL.RawQuery)
		}
		if !waitForChange || result.code != http.StatusOK || result.computeETag() != lastETag {
			result.writeTo(w)
			return
		}
		select {
		case <-changed:
		case <-timeout:
			waitForChange = false
		case <-r.Context().Done():
			return
		}
	}
}
