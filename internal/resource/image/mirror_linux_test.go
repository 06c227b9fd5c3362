package image_test

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"berth/internal/platform/httpclient"
	"berth/internal/resource/image"
	"berth/test/testutil"
	"berth/test/testutil/fakehosts"
)

const dockerHub = "index.docker.io"

// mirrorServer serves one registry under every host name. Every host asks for basic authentication, and accepts none too.
type mirrorServer struct {
	forward http.Handler
	// mirrorFault is a path substring for which every host except Docker Hub responds with 404.
	mirrorFault string

	mu                sync.Mutex
	hosts, loginHosts []string
}

func (s *mirrorServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.hosts = slices.Compact(append(s.hosts, r.Host))
	if _, password, _ := r.BasicAuth(); password != "" {
		s.loginHosts = slices.Compact(append(s.loginHosts, r.Host))
	}
	s.mu.Unlock()
	r.URL.Path = strings.Replace(r.URL.Path, "/v2/project/cache/", "/v2/", 1)
	switch {
	case r.URL.Path == "/v2/":
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	case r.Host != dockerHub && s.mirrorFault != "" && strings.Contains(r.URL.Path, s.mirrorFault):
		http.NotFound(w, r)
	default:
		s.forward.ServeHTTP(w, r)
	}
}

func TestPull_Mirrors(t *testing.T) {
	f := newFixture(t)
	digest := f.pushImage("library/app:1", newRandomLayer("a", 100))
	hubLogins := []byte(`{"auths": {"docker.io": {"auth": "dTpzM2NyZXQ="}, "*.*.io": {"auth": "dTpzM2NyZXQ="}}}`)
	for name, testCase := range map[string]struct {
		options                        image.Options
		ref, daemonConfig, mirrorFault string
		expectedHosts                  []string
	}{
		"off Compute Engine": {ref: "app:1", expectedHosts: []string{dockerHub}},
		"default":            {options: image.Options{OnComputeEngine: true}, ref: "app:1", expectedHosts: []string{"mirror.gcr.io"}},
		"by digest": {
			options: image.Options{OnComputeEngine: true}, ref: "docker.io/app@" + digest, expectedHosts: []string{"mirror.gcr.io"},
		},
		"none": {options: image.Options{OnComputeEngine: true, Mirrors: []image.Mirror{}}, ref: "app:1", expectedHosts: []string{dockerHub}},
		"another registry": {
			options: image.Options{OnComputeEngine: true}, ref: "r.example/library/app:1", expectedHosts: []string{"r.example"},
		},
		"daemon.json": {
			options: image.Options{OnComputeEngine: true}, ref: "app:1",
			daemonConfig: `{"registry-mirrors": ["https://m.example/project/cache/"]}`, expectedHosts: []string{"m.example"},
		},
		"tag missing": {
			options: image.Options{Mirrors: []image.Mirror{"a.example", "b.example"}}, ref: "app:1", mirrorFault: "/manifests/",
			expectedHosts: []string{"a.example", "b.example", dockerHub},
		},
		"blob missing": {
			options: image.Options{OnComputeEngine: true}, ref: "app:1", mirrorFault: "/blobs/", expectedHosts: []string{"mirror.gcr.io", dockerHub},
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := &mirrorServer{
				forward: httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: f.registry.Host}), mirrorFault: testCase.mirrorFault,
			}
			options := testCase.options
			options.HTTPClients = httpclient.NewFactory(fakehosts.Serve(t, server))
			options.DaemonConfigPath = filepath.Join(t.TempDir(), "daemon.json")
			if testCase.daemonConfig != "" {
				testutil.RequireNoError(t, os.WriteFile(options.DaemonConfigPath, []byte(testCase.daemonConfig), 0o600))
			}
			f.dir = t.TempDir()
			f.reopenStore(options)
			img, err := f.Pull(t.Context(), image.PullRequest{Ref: testCase.ref, DockerConfigs: [][]byte{hubLogins}})
			if err != nil || img.Digest != digest || !slices.Equal(server.hosts, testCase.expectedHosts) {
				t.Errorf("got %v, %v from %q; expected %s from %q", img, err, server.hosts, digest, testCase.expectedHosts)
			}
			expectedLoginHosts := slices.DeleteFunc(testCase.expectedHosts, func(host string) bool { return host != dockerHub })
			if !slices.Equal(server.loginHosts, expectedLoginHosts) {
				t.Errorf("the login went to %q, expected %q", server.loginHosts, expectedLoginHosts)
			}
		})
	}
}

func TestPull_MirrorErrorIsReported(t *testing.T) {
	f := newFixture(t)
	server := &mirrorServer{forward: httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: f.registry.Host})}
	f.reopenStore(image.Options{HTTPClients: httpclient.NewFactory(fakehosts.Serve(t, server)), OnComputeEngine: true})
	_, err := f.Pull(t.Context(), image.PullRequest{Ref: "missing"})
	if expected := "pull missing: not found (mirror mirror.gcr.io: not found)"; fmt.Sprint(err) != expected {
		t.Errorf("got %v, expected %s", err, expected)
	}
}

func TestParseMirror(t *testing.T) {
	for text, expected := range map[string]image.Mirror{
		"https://Mirror.example/": "mirror.example", "localhost:5000": "localhost:5000", "m.example/a/b": "m.example/a/b",
		"https://m.example/v2/": "m.example", "a.example;b.example": "", "https://u:p@m.example": "", "docker.io": "", "word": "", "": "",
	} {
		if actual, err := image.ParseMirror(text); actual != expected || (err != nil) != (expected == "") {
			t.Errorf("%q: got %q, %v; expected %q", text, actual, err, expected)
		}
	}
}
