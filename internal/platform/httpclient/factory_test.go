package httpclient_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/platform/httpclient"
	"berth/test/testutil"
	"berth/test/testutil/fakehosts"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// echoAuthorization responds with the Authorization header. It redirects if the query has "to", and denies anonymous
// requests for /private.
func echoAuthorization(w http.ResponseWriter, r *http.Request) {
	switch auth := r.Header.Get("Authorization"); {
	case r.FormValue("to") != "":
		http.Redirect(w, r, r.FormValue("to"), http.StatusFound)
	case r.URL.Path == "/private" && auth == "":
		w.WriteHeader(http.StatusForbidden)
	default:
		_, _ = io.WriteString(w, auth)
	}
}

// buildRedirectChain returns a URL that redirects through urls in order.
func buildRedirectChain(urls ...string) string {
	if len(urls) == 1 {
		return urls[0]
	}
	return urls[0] + "?to=" + url.QueryEscape(buildRedirectChain(urls[1:]...))
}

func fetchBody(client *http.Client, target string) (string, error) {
	resp, err := client.Get(target)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func newFactoryWithToken(t *testing.T) *httpclient.Factory {
	opts := fakehosts.Serve(t, http.HandlerFunc(echoAuthorization))
	opts.GetToken = func(context.Context) (string, error) { return "t0ken", nil }
	opts.InsecureHosts = []string{"Listed.example", "port.example:5000"}
	return httpclient.NewFactory(opts)
}

func TestFactory_PlainHTTP(t *testing.T) {
	factory := newFactoryWithToken(t)
	for target, allowed := range map[string]bool{
		"https://a.example":          true,
		"http://127.0.0.1:5000":      true,
		"http://[::1]:5000":          true,
		"http://localhost":           true,
		"http://listed.example:8080": true,
		"http://port.example:5000":   true,
		"http://port.example:5001":   false,
		"http://a.example":           false,
		"http://10.0.0.1":            false,
		"http://localhost.a.example": false,
		"http://127.0.0.1.a.example": false,
		"http://sub.listed.example":  false,
		buildRedirectChain("https://a.example", "http://a.example"):  false,
		buildRedirectChain("http://localhost", "http://192.168.0.1"): false,
	} {
		if _, err := fetchBody(factory.NewClient(), target); allowed && err != nil || !allowed && !errors.Is(err, httpclient.ErrPlainHTTP) {
			t.Errorf("%s: allowed is %v, but got %v", target, allowed, err)
		}
		if _, err := fetchBody(factory.NewVerifiedContentClient(), target); err != nil {
			t.Errorf("%s with the verified content client: %v", target, err)
		}
	}
}

func TestFactory_SendsTokenOnlyToGoogle(t *testing.T) {
	factory := newFactoryWithToken(t)
	const storage, gcr = "https://storage.googleapis.com/o", "https://gcr.io/v2/token"
	apiClient := factory.NewGoogleAPIClient()
	registryClient := &http.Client{Transport: factory.NewGoogleRegistryTransport()}
	for _, testCase := range []struct {
		client *http.Client
		target string
		token  bool
	}{
		{apiClient, storage, true},
		{apiClient, "https://secretmanager.googleapis.com:443", true},
		{apiClient, "https://secretmanager.us-east1.rep.googleapis.com", true},
		{apiClient, buildRedirectChain(storage, storage), true},
		{apiClient, buildRedirectChain(storage, "https://bucket.storage.googleapis.com"), false},
		{apiClient, buildRedirectChain(storage, "https://storage.googleapis.com.a.example"), false},
		{apiClient, buildRedirectChain(storage, "https://a.example", storage), false},
		{registryClient, gcr, true},
		{registryClient, "https://EU.gcr.io/v2/token", true},
		{registryClient, "https://us-docker.pkg.dev/v2/token", true},
		{registryClient, "https://gcr.io/v2/", false},
		{registryClient, "https://evilgcr.io", false},
		{registryClient, "https://gcr.io.a.example", false},
		{registryClient, "https://gcr.io:8443", false},
		{registryClient, "https://evilpkg.dev", false},
		{registryClient, "https://gcr.io@a.example", false},
		{registryClient, buildRedirectChain(gcr, "https://a.example"), false},
		{registryClient, buildRedirectChain(gcr, "http://localhost"), false},
		{registryClient, buildRedirectChain("https://a.example", gcr), false},
		{factory.NewClient(), storage, false},
		{factory.NewVerifiedContentClient(), gcr, false},
	} {
		if got, err := fetchBody(testCase.client, testCase.target); err != nil || (got != "") != testCase.token {
			t.Errorf("%s: got %q, %v; expected a token: %v", testCase.target, got, err, testCase.token)
		}
	}
	for _, target := range []string{
		"https://a.example", "http://storage.googleapis.com", buildRedirectChain(storage, "http://storage.googleapis.com"),
	} {
		if _, err := fetchBody(apiClient, target); err == nil {
			t.Errorf("the API client fetched %s", target)
		}
	}
}

func TestFactory_NoServiceAccount(t *testing.T) {
	opts := fakehosts.Serve(t, http.HandlerFunc(echoAuthorization))
	opts.GetToken = func(context.Context) (string, error) { return "", errors.New("not defined") }
	client := httpclient.NewFactory(opts).NewGoogleAPIClient()
	if _, err := fetchBody(client, "https://storage.googleapis.com/public"); err != nil {
		t.Error(err)
	}
	if _, err := fetchBody(client, "https://storage.googleapis.com/private"); !errors.Is(err, httpclient.ErrNoToken) {
		t.Errorf("got %v, expected ErrNoToken", err)
	}
}

func TestFactory_StallTimeout(t *testing.T) {
	const header = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\n"
	for name, testCase := range map[string]struct {
		pieces   []string
		expected error
	}{
		"no header":   {nil, httpclient.ErrStalled},
		"half a body": {[]string{header, "ab"}, httpclient.ErrStalled},
		"slow":        {append([]string{header}, strings.Split("abcde", "")...), nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			clientConn, serverConn := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, serverConn) }()
			go func() {
				for _, piece := range testCase.pieces {
					time.Sleep(20 * time.Second)
					_, _ = io.WriteString(serverConn, piece)
				}
			}()
			dial := func(context.Context, string, string) (net.Conn, error) { return clientConn, nil }
			factory := httpclient.NewFactory(httpclient.Options{DialContext: dial})
			if _, err := fetchBody(factory.NewClient(), "http://localhost"); !errors.Is(err, testCase.expected) {
				t.Errorf("%s: got %v, expected %v", name, err, testCase.expected)
			}
		})
	}
}
