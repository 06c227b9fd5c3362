// Package fakesecrets is a fake Secret Manager for tests. It implements the methods that Berth calls, with the limits,
// checksums and errors of the real service. It accepts any bearer token, and stores IAM policies without enforcing them.
package fakesecrets

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// Host is the host name of the global endpoint.
const Host = "secretmanager.googleapis.com"

// RegionalHost returns the host name of the only endpoint that serves the secrets of location.
func RegionalHost(location string) string { return "secretmanager." + location + ".rep.googleapis.com" }

const (
	maxPayloadBytes = 64 << 10
	secretPattern   = `projects/[^/]+/(?:locations/([^/]+)/)?secrets/[\w-]{1,255}`
)

// Fault is a failure mode that applies to every request.
type Fault int

// Failure modes for SetFault.
const (
	FaultNone Fault = iota
	// FaultMissingScope simulates a VM with the default access scopes.
	FaultMissingScope
	FaultMissingRole
	FaultAPIDisabled
	FaultUnavailable
	// FaultCorruptPayload modifies each payload after its checksum is computed.
	FaultCorruptPayload
)

// Server is an http.Handler. The zero value has no secrets. It is safe for concurrent use.
type Server struct {
	mu          sync.Mutex
	secrets     map[string][]secretVersion
	policies    map[string]policy
	fault       Fault
	accessCount int
}

type secretVersion struct {
	data     string
	disabled bool
}

// AddVersion adds a version to secret, a resource name such as "projects/P/secrets/S". Version numbers start at 1.
func (s *Server) AddVersion(secret, data string) error {
	if !regexp.MustCompile("^" + secretPattern + "$").MatchString(secret) {
		return fmt.Errorf("%q is not a secret's resource name", secret)
	} else if len(data) == 0 || len(data) > maxPayloadBytes {
		return fmt.Errorf("payload has %d bytes, expected 1 to %d", len(data), maxPayloadBytes)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.secrets == nil {
		s.secrets = map[string][]secretVersion{}
	}
	s.secrets[secret] = append(s.secrets[secret], secretVersion{data: data})
	return nil
}

// DisableVersion disables an existing version. If it is the newest version, "latest" fails too.
func (s *Server) DisableVersion(secret string, number int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.secrets[secret][number-1].disabled = true
}

// SetFault sets the failure mode for all later requests.
func (s *Server) SetFault(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// AccessCount returns the number of access requests received.
func (s *Server) AccessCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.accessCount
}

type apiError struct {
	Code    int           `json:"code"`
	Message string        `json:"message"`
	Status  string        `json:"status"`
	Details []errorDetail `json:"details,omitempty"`
}

type errorDetail struct {
	Type   string `json:"@type"`
	Reason string `json:"reason"`
}

func newPermissionError(message, reason string) *apiError {
	details := []errorDetail{{"type.googleapis.com/google.rpc.ErrorInfo", reason}}
	return &apiError{http.StatusForbidden, message, "PERMISSION_DENIED", details}
}

type accessResponse struct {
	Name    string    `json:"name,omitempty"`
	Payload *payload  `json:"payload,omitempty"`
	Error   *apiError `json:"error,omitempty"`
}

type payload struct {
	Data   []byte `json:"data"`
	CRC32C uint32 `json:"dataCrc32c,string"`
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	match := regexp.MustCompile(`^/v1/(` + secretPattern + `)/versions/([\w-]+):access$`).FindStringSubmatch(r.URL.Path)
	if match == nil || r.Method != http.MethodGet {
		s.serveManagement(w, r)
		return
	}
	secret, location, id := match[1], match[2], match[3]
	s.mu.Lock()
	s.accessCount++
	response := accessResponse{Error: s.checkRequest(r, secret, location)}
	if response.Error == nil {
		response = s.accessVersion(secret, id)
	}
	s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	if response.Error != nil {
		w.WriteHeader(response.Error.Code)
	}
	_ = json.NewEncoder(w).Encode(response) // fails only if the client has disconnected
}

func (s *Server) checkRequest(r *http.Request, secret, location string) *apiError {
	switch host := strings.TrimSuffix(r.Host, ":443"); {
	case s.fault == FaultUnavailable:
		return &apiError{http.StatusServiceUnavailable, "The service is currently unavailable.", "UNAVAILABLE", nil}
	case !strings.HasPrefix(r.Header.Get("Authorization"), "Bearer "):
		return &apiError{http.StatusUnauthorized, "Request is missing required authentication credential.", "UNAUTHENTICATED", nil}
	case s.fault == FaultMissingScope:
		return newPermissionError("Request had insufficient authentication scopes.", "ACCESS_TOKEN_SCOPE_INSUFFICIENT")
	case s.fault == FaultAPIDisabled:
		return newPermissionError("Secret Manager API has not been used in this project before or it is disabled.", "SERVICE_DISABLED")
	case s.fault == FaultMissingRole:
		message := "Permission 'secretmanager.versions.access' denied for resource '" + secret + "' (or it may not exist)."
		return newPermissionError(message, "IAM_PERMISSION_DENIED")
	case location == "" && host != Host && !strings.HasPrefix(host, "127.0.0.1:"), location != "" && host != RegionalHost(location):
		return &apiError{http.StatusBadRequest, "The resource's location does not match the endpoint.", "INVALID_ARGUMENT", nil}
	}
	return nil
}

func (s *Server) accessVersion(secret, id string) accessResponse {
	versions := s.secrets[secret]
	number, _ := strconv.Atoi(id) // "latest" is the only supported alias
	if id == "latest" {
		number = len(versions)
	}
	name := fmt.Sprintf("%s/versions/%d", secret, number)
	switch {
	case len(versions) == 0:
		return accessResponse{Error: &apiError{http.StatusNotFound, "Secret [" + secret + "] not found or has no versions.", "NOT_FOUND", nil}}
	case number < 1 || number > len(versions):
		return accessResponse{Error: &apiError{http.StatusNotFound, "Secret Version [" + name + "] not found.", "NOT_FOUND", nil}}
	case versions[number-1].disabled:
		message := "Secret Version [" + name + "] is in DISABLED state."
		return accessResponse{Error: &apiError{http.StatusBadRequest, message, "FAILED_PRECONDITION", nil}}
	}
	data := []byte(versions[number-1].data)
	sum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	if s.fault == FaultCorruptPayload {
		data[0] ^= 1
	}
	return accessResponse{Name: name, Payload: &payload{data, sum}}
}
