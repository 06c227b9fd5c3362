package image_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/platform/httpclient"
	"berth/internal/resource/image"
	"berth/test/testutil"
	"berth/test/testutil/fakehosts"
)

// serveTokenAuth proxies every host name to the registry at backend, with token authentication like that of Google's
// registries. Only the repository "public" allows anonymous access. The test fails if the VM's token, or a bearer token
// issued for it, is sent to a host that is not Google's.
func serveTokenAuth(t *testing.T, backend string) httpclient.Options {
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: backend})
	return fakehosts.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		bearerToken, hasBearerToken := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		isGoogleHost := r.TLS != nil && (strings.HasSuffix(r.Host, ".gcr.io") || strings.HasSuffix(r.Host, ".pkg.dev"))
		if !isGoogleHost && (user == "oauth2accesstoken" || strings.Contains(bearerToken, "vm")) {
			t.Errorf("the VM's credentials reached %s", r.Host)
		}
		realm := map[string]string{"lure.example": "us.gcr.io", "realm.gcr.io": "gcr.io.example", "mirror.example": "us.gcr.io"}[r.Host]
		switch {
		case r.URL.Path == "/token" && password == "vm-unscoped":
			const body = `{"errors": [{"code": "DENIED", "message": "Request had insufficient authentication scopes."}]}`
			http.Error(w, body, http.StatusForbidden)
		case r.URL.Path == "/token":
			fmt.Fprintf(w, `{"token": "pass:%s"}`, password)
		case r.Host == "moved.gcr.io" && hasBearerToken:
			http.Redirect(w, r, "https://mirror.example"+r.URL.Path, http.StatusTemporaryRedirect)
		case !hasBearerToken:
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="https://%s/token"`, cmp.Or(realm, r.Host)))
			w.WriteHeader(http.StatusUnauthorized)
		case bearerToken == "pass:vm" || bearerToken == "pass:s3cret" || strings.HasPrefix(r.URL.Path, "/v2/public/"):
			forward.ServeHTTP(w, r)
		default:
			http.Error(w, `{"errors": [{"code": "DENIED", "message": "Permission denied"}]}`, http.StatusForbidden)
		}
	}))
}

func TestPull_Credentials(t *testing.T) {
	f := newFixture(t)
	f.pushImage("public:1", newRandomLayer("a", 100))
	f.pushImage("team/app:1", newRandomLayer("a", 100))
	opts := serveTokenAuth(t, f.registry.Host)
	newDockerConfig := func(key, password string) string {
		return fmt.Sprintf(`{"auths": {%q: {"username": "u", "password": %q}}}`, key, password)
	}
	const needsLogin = "needs a login"
	for _, testCase := range []struct {
		ref, token, config string
		secrets            []string
		expectedError      string // a substring
	}{
		{ref: "us-docker.pkg.dev/team/app:1", token: "vm"},
		{ref: "us.gcr.io/team/app:1", token: "vm", secrets: []string{newDockerConfig("us.gcr.io", "expired")}},
		{ref: "us.gcr.io/public:1"},
		{ref: "us.gcr.io/public:1", token: "vm-unscoped"},
		{ref: "us.gcr.io/team/app:1", expectedError: "service account"},
		{ref: "us.gcr.io/team/app:1", token: "vm-unscoped", expectedError: "give the VM the access scope"},
		{ref: "us.gcr.io/team/app:1", token: "vm-without-role", expectedError: "roles/artifactregistry.reader"},
		{ref: "evilgcr.io/team/app:1", token: "vm", expectedError: needsLogin},
		{ref: "lure.example/team/app:1", token: "vm", expectedError: needsLogin},
		{ref: "realm.gcr.io/team/app:1", token: "vm", expectedError: "denied"},
		{ref: "moved.gcr.io/team/app:1", token: "vm", expectedError: "denied"},
		{ref: "10.0.0.1:5000/public:1", expectedError: "plain HTTP"},
		{ref: "r.example/team/app:1", secrets: []string{newDockerConfig("r.example", "old"), newDockerConfig("https://R.example/v1/", "s3cret")}},
		{ref: "a.r.example/team/app:1", secrets: []string{"\ufeff" + newDockerConfig("*.r.example/team", "s3cret")}},
		{ref: "team/app:1", secrets: []string{`{"auths": {"docker.io": {"auth": "dTpzM2NyZXQ="}}}`}},
		{ref: "r.example/team/app:1", config: newDockerConfig("r.example", "s3cret")},
		{ref: "r.example/public:1", config: "{"},
		{ref: "a.r.example/team/app:1", secrets: []string{newDockerConfig("*.example", "s3cret")}, expectedError: needsLogin},
		{ref: "r.example/team/app:1", secrets: []string{newDockerConfig("r.example/te", "s3cret")}, expectedError: needsLogin},
		{ref: "r.example/team/app:1", secrets: []string{"s3cret"}, expectedError: "secret 1: not a Docker config"},
	} {
		opts.GetToken = func(context.Context) (string, error) {
			if testCase.token == "" {
				return "", errors.New("not defined")
			}
			return testCase.token, nil
		}
		f.dir = t.TempDir()
		config := filepath.Join(f.dir, "config")
		testutil.RequireNoError(t, os.WriteFile(config, []byte(testCase.config), 0o600))
		f.reopenStore(image.Options{HTTPClients: httpclient.NewFactory(opts), DockerConfigPath: config})
		req := image.PullRequest{Ref: testCase.ref}
		for _, s := range testCase.secrets {
			req.DockerConfigs = append(req.DockerConfigs, []byte(s))
		}
		_, err := f.Pull(t.Context(), req)
		message := fmt.Sprint(err)
		isExpected := (err == nil) == (testCase.expectedError == "") && strings.Contains(message, testCase.expectedError)
		if !isExpected || strings.Contains(message, "s3cret") {
			t.Errorf("%+v: %v", testCase, err)
		}
	}
}

func TestPull_InsecureHost(t *testing.T) {
	f := newFixture(t)
	digest := f.pushImage("app:1", newRandomLayer("a", 100))
	opts := fakehosts.Serve(t, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: f.registry.Host}))
	opts.InsecureHosts = []string{"r.example:5000"}
	f.reopenStore(image.Options{HTTPClients: httpclient.NewFactory(opts)})
	if img, err := f.Pull(t.Context(), image.PullRequest{Ref: "r.example:5000/app:1"}); err != nil || img.Digest != digest {
		t.Errorf("got %v, %v", img, err)
	}
}
