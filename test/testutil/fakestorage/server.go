// Package fakestorage is an in-memory fake of the Cloud Storage methods that Berth calls: the JSON API for a workstation, and
// the XML API's download for a VM. It implements the documented name rules, preconditions, checksums, write rate and errors.
package fakestorage

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/api/storage/v1"
)

// BasePath is the path of the JSON API's root.
const BasePath = "/storage/v1/"

// ProjectNumber is the number of the project that owns every bucket.
const ProjectNumber = 1

// Server is an http.Handler. It is safe for concurrent use.
type Server struct {
	mux *http.ServeMux
	// adminToken has every permission that DenyPermissions has not removed.
	adminToken string

	mu                  sync.Mutex
	buckets             map[string]*bucket
	accountsByToken     map[string]string
	deniedPermissions   []string
	deniedDownloadCount int
	calls               map[string]int
}

type bucket struct {
	objects  map[string]*object
	bindings []*storage.PolicyBindings
	// policyVersion is the policy's ETag.
	policyVersion int
	objectACL     []*storage.ObjectAccessControl
}

// New returns a server with no buckets, whose JSON API accepts adminToken.
func New(adminToken string) *Server {
	s := &Server{
		mux: http.NewServeMux(), adminToken: adminToken,
		buckets: map[string]*bucket{}, accountsByToken: map[string]string{}, calls: map[string]int{},
	}
	const bucketPath = BasePath + "b/{bucket}"
	s.addRoute("storage.buckets.get", "GET "+bucketPath, getBucket)
	s.addRoute("storage.buckets.getIamPolicy", "GET "+bucketPath+"/iam", getPolicy)
	s.addRoute("storage.buckets.setIamPolicy", "PUT "+bucketPath+"/iam", setPolicy)
	s.addRoute("storage.objects.get", "GET "+bucketPath+"/o/{object}", getObject)
	s.addRoute("storage.objects.create", "POST /upload"+bucketPath+"/o", s.insertObject)
	s.mux.HandleFunc("GET /{bucket}/{object...}", s.serveDownload)
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

// AddBucket creates a bucket whose objects the service accounts with the emails in readers can read.
func (s *Server) AddBucket(name string, readers ...string) {
	s.mu.Lock()
	s.buckets[name] = &bucket{objects: map[string]*object{}}
	s.mu.Unlock()
	for _, email := range readers {
		s.AddBinding(name, &storage.PolicyBindings{Role: viewerRole, Members: []string{"serviceAccount:" + email}})
	}
}

// AddBinding adds binding to a bucket's IAM policy.
func (s *Server) AddBinding(bucketName string, binding *storage.PolicyBindings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.buckets[bucketName]
	b.bindings = append(b.bindings, binding)
	b.policyVersion++
}

// SetObjectACL sets the access control list of every object of a bucket.
func (s *Server) SetObjectACL(bucketName string, entries ...*storage.ObjectAccessControl) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buckets[bucketName].objectACL = entries
}

// AddToken makes a download with token act as the service account email.
func (s *Server) AddToken(token, email string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.accountsByToken[token] = email
}

// DenyPermissions removes permissions, such as "storage.buckets.getIamPolicy", from the admin token.
func (s *Server) DenyPermissions(permissions ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deniedPermissions = permissions
}

// DenyDownloads answers the next count downloads with 403, as Cloud Storage does until a grant has propagated.
func (s *Server) DenyDownloads(count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deniedDownloadCount = count
}

// CallCounts returns the number of requests by the permission that they need, and the counts CallsDownloaded and CallsDenied.
func (s *Server) CallCounts() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.calls)
}

// apiError is an error response. reason is the JSON API's reason or the XML API's code.
type apiError struct {
	code            int
	reason, message string
}

func newInvalidError(format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, "invalid", fmt.Sprintf(format, args...)}
}

func newPreconditionError() *apiError {
	return &apiError{http.StatusPreconditionFailed, "conditionNotMet", "A precondition of the request does not hold"}
}

func (s *Server) checkPermission(permission string) *apiError {
	if slices.Contains(s.deniedPermissions, permission) {
		return &apiError{http.StatusForbidden, "forbidden", "The caller does not have " + permission + " access"}
	}
	return nil
}

// addRoute registers one method of the JSON API. handle is called with s.mu held.
func (s *Server) addRoute[Response any](permission, pattern string, handle func(*bucket, *http.Request) (Response, *apiError)) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		var response Response
		b, apiErr := s.admitRequest(r, permission)
		if apiErr == nil {
			response, apiErr = handle(b, r)
		}
		body, _ := json.Marshal(response) // the API's types always encode
		s.mu.Unlock()

		w.Header().Set("Content-Type", "application/json")
		if apiErr != nil {
			message, _ := json.Marshal(apiErr.message)
			const format = `{"error":{"code":%d,"message":%s,"errors":[{"reason":%q,"message":%[2]s}]}}`
			body = fmt.Appendf(nil, format, apiErr.code, message, apiErr.reason)
			w.WriteHeader(apiErr.code)
		}
		_, _ = w.Write(body) // the client may have disconnected
	})
}

func (s *Server) admitRequest(r *http.Request, permission string) (*bucket, *apiError) {
	s.calls[permission]++
	if getToken(r) != s.adminToken {
		return nil, &apiError{http.StatusUnauthorized, "authError", "Invalid Credentials"}
	}
	b := s.buckets[r.PathValue("bucket")]
	if b == nil {
		return nil, &apiError{http.StatusNotFound, "notFound", "The bucket does not exist"}
	}
	return b, s.checkPermission(permission)
}

func getToken(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

func getBucket(_ *bucket, r *http.Request) (*storage.Bucket, *apiError) {
	return &storage.Bucket{Name: r.PathValue("bucket"), ProjectNumber: ProjectNumber}, nil
}

// conditionalPolicyVersion is the policy version that a client must use if a binding has a condition.
const conditionalPolicyVersion = 3

func hasCondition(binding *storage.PolicyBindings) bool { return binding.Condition != nil }

func getPolicy(b *bucket, r *http.Request) (*storage.Policy, *apiError) {
	policy := &storage.Policy{Bindings: b.bindings, Etag: strconv.Itoa(b.policyVersion), Version: 1}
	if slices.ContainsFunc(b.bindings, hasCondition) {
		if r.FormValue("optionsRequestedPolicyVersion") != strconv.Itoa(conditionalPolicyVersion) {
			return nil, newInvalidError("The requested policy version is lower than the policy's")
		}
		policy.Version = conditionalPolicyVersion
	}
	return policy, nil
}

func setPolicy(b *bucket, r *http.Request) (*storage.Policy, *apiError) {
	var policy storage.Policy
	if err := json.NewDecoder(r.Body).Decode(&policy); err != nil {
		return nil, newInvalidError("Invalid JSON payload: %v", err)
	}
	if policy.Etag != "" && policy.Etag != strconv.Itoa(b.policyVersion) {
		return nil, newPreconditionError()
	}
	if slices.ContainsFunc(policy.Bindings, hasCondition) && policy.Version != conditionalPolicyVersion {
		return nil, newInvalidError("A condition needs policy version %d", conditionalPolicyVersion)
	}
	b.bindings = policy.Bindings
	b.policyVersion++
	policy.Etag = strconv.Itoa(b.policyVersion)
	return &policy, nil
}
