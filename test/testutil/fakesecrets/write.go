package fakesecrets

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
)

// policy is an IAM policy. Its etag is the number of its writes.
type policy struct {
	Etag     string    `json:"etag"`
	Bindings []binding `json:"bindings,omitempty"`
}

type binding struct {
	Role    string   `json:"role"`
	Members []string `json:"members"`
}

// writeRequest is the union of the bodies of CreateSecret, AddSecretVersion and SetIamPolicy.
type writeRequest struct {
	Replication json.RawMessage `json:"replication"`
	Payload     payload         `json:"payload"`
	Policy      policy          `json:"policy"`
}

// writeResponse is the union of a secret, a version, a list of versions, a policy and an error.
type writeResponse struct {
	Name     string          `json:"name,omitempty"`
	Versions []writeResponse `json:"versions,omitempty"`
	*policy
	Error *apiError `json:"error,omitempty"`
}

func newErrorResponse(code int, status, message string) writeResponse {
	return writeResponse{Error: &apiError{Code: code, Message: message, Status: status}}
}

// ListPayloads returns the payloads of all versions, oldest first, by the secret's resource name.
func (s *Server) ListPayloads() map[string][]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	payloads := map[string][]string{}
	for secret, versions := range s.secrets {
		for _, version := range versions {
			payloads[secret] = append(payloads[secret], version.data)
		}
	}
	return payloads
}

// ListMembers returns the principals that have role on secret.
func (s *Server) ListMembers(secret, role string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var members []string
	for _, entry := range s.policies[secret].Bindings {
		if entry.Role == role {
			members = append(members, entry.Members...)
		}
	}
	return members
}

// serveManagement serves the methods other than AccessSecretVersion.
func (s *Server) serveManagement(w http.ResponseWriter, r *http.Request) {
	path := r.URL.Path
	if id := r.URL.Query().Get("secretId"); id != "" {
		path += "/" + id + ":create"
	}
	match := regexp.MustCompile(`^/v1/(` + secretPattern + `)(:\w+|/versions)$`).FindStringSubmatch(path)
	var request writeRequest
	if match == nil || r.Method == http.MethodPost && json.NewDecoder(r.Body).Decode(&request) != nil {
		http.NotFound(w, r)
		return
	}
	s.mu.Lock()
	response := writeResponse{Error: s.checkRequest(r, match[1], match[2])}
	if response.Error == nil {
		response = s.callMethod(r, match[1], match[3], request)
	}
	s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	if response.Error != nil {
		w.WriteHeader(response.Error.Code)
	}
	_ = json.NewEncoder(w).Encode(response) // fails only if the client has disconnected
}

func (s *Server) callMethod(r *http.Request, secret, method string, request writeRequest) writeResponse {
	versions, exists := s.secrets[secret]
	currentPolicy := s.policies[secret]
	data := request.Payload.Data
	switch method = r.Method + " " + method; {
	case method == "POST :create" && exists:
		return newErrorResponse(http.StatusConflict, "ALREADY_EXISTS", "Secret ["+secret+"] already exists.")
	case method == "POST :create" && request.Replication != nil:
		s.secrets = withEntry(s.secrets, secret, nil)
		return writeResponse{Name: secret}
	case method != "POST :create" && !exists:
		return newErrorResponse(http.StatusNotFound, "NOT_FOUND", "Secret ["+secret+"] not found.")
	case method == "POST :addVersion" && len(data) > 0 && len(data) <= maxPayloadBytes &&
		request.Payload.CRC32C == crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)):
		s.secrets[secret] = append(versions, secretVersion{data: string(data)})
		return writeResponse{Name: fmt.Sprintf("%s/versions/%d", secret, len(versions)+1)}
	case method == "GET /versions":
		return listVersions(r, secret, versions)
	case method == "GET :getIamPolicy":
		return writeResponse{policy: &currentPolicy}
	case method == "POST :setIamPolicy" && request.Policy.Etag != currentPolicy.Etag:
		return newErrorResponse(http.StatusConflict, "ABORTED", "There were concurrent policy changes.")
	case method == "POST :setIamPolicy":
		writeCount, _ := strconv.Atoi(currentPolicy.Etag) // the first etag is empty
		request.Policy.Etag = strconv.Itoa(writeCount + 1)
		s.policies = withEntry(s.policies, secret, request.Policy)
		return writeResponse{policy: &request.Policy}
	}
	return newErrorResponse(http.StatusBadRequest, "INVALID_ARGUMENT", "Request contains an invalid argument.")
}

// withEntry returns a copy of entries, which may be nil, in which key has value.
func withEntry[Value any](entries map[string]Value, key string, value Value) map[string]Value {
	result := map[string]Value{}
	maps.Copy(result, entries)
	result[key] = value
	return result
}

// listVersions returns the first page, newest first. The only supported filter is state:ENABLED.
func listVersions(r *http.Request, secret string, versions []secretVersion) writeResponse {
	var response writeResponse
	pageSize, _ := strconv.Atoi(r.URL.Query().Get("pageSize")) // 0 means all
	for index, version := range slices.Backward(versions) {
		isFiltered := version.disabled && r.URL.Query().Get("filter") == "state:ENABLED"
		if !isFiltered && (pageSize == 0 || len(response.Versions) < pageSize) {
			response.Versions = append(response.Versions, writeResponse{Name: fmt.Sprintf("%s/versions/%d", secret, index+1)})
		}
	}
	return response
}
