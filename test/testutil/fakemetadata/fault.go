package fakemetadata

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
)

// Fault is a failure mode of the metadata server.
type Fault string

// The supported faults.
const (
	FaultNone        Fault = ""
	FaultNotFound    Fault = "404"
	FaultThrottled   Fault = "429"
	FaultUnavailable Fault = "503"
	// FaultHTML, FaultNull and FaultEmpty respond with status 200 and an HTML page, JSON null and an empty body.
	FaultHTML  Fault = "html"
	FaultNull  Fault = "null"
	FaultEmpty Fault = "empty"
	// FaultTruncated closes the connection before Content-Length bytes are sent. The partial body is valid JSON.
	FaultTruncated Fault = "cut"
	// FaultHang never responds to a request, even after the fault is cleared.
	FaultHang Fault = "hang"
	// FaultNoWait responds to long polls immediately.
	FaultNoWait Fault = "no-wait"
)

// applyToRequest applies the fault to a request and reports whether the request is now handled.
func (f Fault) applyToRequest(w http.ResponseWriter, r *http.Request) bool {
	switch f {
	case FaultNotFound:
		writeErrorPage(w, http.StatusNotFound)
	case FaultThrottled:
		writeErrorPage(w, http.StatusTooManyRequests)
	case FaultUnavailable:
		writeErrorPage(w, http.StatusServiceUnavailable)
	case FaultHTML:
		writeErrorPage(w, http.StatusOK)
	case FaultNull:
		writeResponse(w, http.StatusOK, "application/json", "null")
	case FaultEmpty:
		writeResponse(w, http.StatusOK, "application/text", "")
	case FaultTruncated:
		w.Header().Set("Content-Length", "100")
		_, _ = io.WriteString(w, "{}") // the client may have disconnected
	case FaultHang:
		_, _ = io.Copy(io.Discard, r.Body) // net/http detects a disconnect only after the body is consumed
		<-r.Context().Done()
	default:
		return false
	}
	return true
}

func writeErrorPage(w http.ResponseWriter, code int) {
	page := fmt.Sprintf("<!DOCTYPE html>\n<title>Error %d (%s)</title>\n", code, http.StatusText(code))
	writeResponse(w, code, "text/html; charset=UTF-8", page)
}

func writeResponse(w http.ResponseWriter, code int, contentType, body string) {
	w.Header().Set("Content-Type", contentType)
	if code == http.StatusOK {
		w.Header().Set("ETag", fmt.Sprintf("%.8x", sha256.Sum256([]byte(body))))
	}
	w.WriteHeader(code)
	_, _ = io.WriteString(w, body) // the client may have disconnected
}
