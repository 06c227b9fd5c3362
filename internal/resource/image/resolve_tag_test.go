package image_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"berth/internal/platform/httpclient"
	"berth/internal/resource/image"
	"berth/test/testutil"
	"berth/test/testutil/fakehosts"
)

const tagManifest = `{"schemaVersion": 2}`

// tagRegistry serves one manifest with token authentication, and accepts only the password "valid".
type tagRegistry struct {
	mu       sync.Mutex
	requests []string
	// headStatus and headDigest are the response to an authorized HEAD request.
	headStatus int
	headDigest string
	// tokenGeneration invalidates all tokens when it changes.
	tokenGeneration int
}

func (r *tagRegistry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests = append(r.requests, request.Method+" "+request.URL.Path)
	_, password, _ := request.BasicAuth()
	switch {
	case request.URL.Path == "/token":
		fmt.Fprintf(w, `{"token": "%s%d"}`, password, r.tokenGeneration)
	case request.Header.Get("Authorization") != fmt.Sprint("Bearer valid", r.tokenGeneration):
		w.Header().Set("WWW-Authenticate", `Bearer realm="https://r.example/token"`)
		w.WriteHeader(http.StatusUnauthorized)
	case request.Method == http.MethodHead:
		w.Header().Set("Docker-Content-Digest", r.headDigest)
		w.WriteHeader(r.headStatus)
	default:
		fmt.Fprint(w, tagManifest)
	}
}

// resolveAfter applies change to the registry, resolves the tag with an invalid and a valid password, and returns the requests.
func (r *tagRegistry) resolveAfter(t *testing.T, store *image.Store, change func()) (digest, requests string, err error) {
	r.mu.Lock()
	change()
	r.requests = nil
	r.mu.Unlock()
	var dockerConfigs [][]byte
	for _, password := range []string{"invalid", "valid"} {
		dockerConfigs = append(dockerConfigs, fmt.Appendf(nil, `{"auths": {"r.example": {"username": "u", "password": %q}}}`, password))
	}
	digest, err = store.ResolveTag(t.Context(), "r.example/app:1", dockerConfigs)
	r.mu.Lock()
	defer r.mu.Unlock()
	return digest, strings.ReplaceAll(strings.Join(r.requests, ", "), " /v2/app/manifests/1", ""), err
}

func openTagStore(t *testing.T, registry *tagRegistry) *image.Store {
	clients := httpclient.NewFactory(fakehosts.Serve(t, registry))
	return testutil.MustGet(image.Open(t.TempDir(), image.Options{BootID: "first", HTTPClients: clients}))
}

func TestResolveTag_KeepsToken(t *testing.T) {
	registry := &tagRegistry{headStatus: http.StatusOK, headDigest: "sha256:" + strings.Repeat("a", 64)}
	store := openTagStore(t, registry)
	if _, _, err := registry.resolveAfter(t, store, func() {}); err != nil {
		t.Fatal(err)
	}
	for i, step := range []struct {
		change                          func()
		expectedRequests, expectedError string
	}{
		{func() {}, "HEAD", ""},
		{func() { registry.headStatus = http.StatusTooManyRequests }, "HEAD", "429"},
		{func() { registry.headStatus = http.StatusNotFound }, "HEAD", "not found"},
		{func() { registry.headStatus = http.StatusOK }, "HEAD", ""},
		{func() { registry.tokenGeneration++ }, "HEAD, GET /token, HEAD", ""},
		{func() {}, "HEAD", ""},
	} {
		digest, requests, err := registry.resolveAfter(t, store, step.change)
		testutil.AssertEqual(t, fmt.Sprint("requests of step ", i), requests, step.expectedRequests)
		if step.expectedError != "" {
			testutil.AssertContains(t, fmt.Sprint(err), step.expectedError)
		} else if err != nil || digest != registry.headDigest {
			t.Errorf("step %d: got %q, %v", i, digest, err)
		}
	}
}

func TestResolveTag_FallsBackToGet(t *testing.T) {
	expected := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(tagManifest)))
	for _, registry := range []*tagRegistry{
		{headStatus: http.StatusOK},
		{headStatus: http.StatusOK, headDigest: "sha256:malformed"},
		{headStatus: http.StatusMethodNotAllowed},
	} {
		store := openTagStore(t, registry)
		if digest, _, err := registry.resolveAfter(t, store, func() {}); err != nil || digest != expected {
			t.Errorf("HEAD status %d with digest %q: got %q, %v", registry.headStatus, registry.headDigest, digest, err)
		}
		_, requests, _ := registry.resolveAfter(t, store, func() {})
		testutil.AssertEqual(t, "requests of the second check", requests, "GET")
	}
}
