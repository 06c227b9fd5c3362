package httpclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// ErrNoToken indicates that Google denied a request that was sent without a token because the VM has none.
var ErrNoToken = errors.New("the VM has no access token; attach a service account to it")

// NewGoogleAPIClient returns a client that sends the VM's token to Cloud Storage, Secret Manager and Cloud Logging. It
// rejects any other URL, but follows a redirect to another host without the token. If no token is available, it sends the
// request anonymously, which suffices for a public object, and reports HTTP 401 and 403 as ErrNoToken.
func (f *Factory) NewGoogleAPIClient() *http.Client {
	return &http.Client{Transport: roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if isTrustedChain(req, isGoogleAPI) {
			return f.sendWithToken(req, func(req *http.Request, token string) { req.Header.Set("Authorization", "Bearer "+token) })
		}
		if req.Response == nil {
			return failRequest(req, fmt.Errorf("%s://%s is not an allowed Google API endpoint", req.URL.Scheme, req.URL.Host))
		}
		return f.sendSecure(req)
	})}
}

// NewGoogleRegistryTransport returns the transport for a registry for which IsGoogleRegistry is true. It adds the VM's
// token to requests that have no Authorization header, and removes that header from requests to any other host.
func (f *Factory) NewGoogleRegistryTransport() http.RoundTripper {
	return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if !isTrustedChain(req, IsGoogleRegistry) {
			req = req.Clone(req.Context())
			req.Header.Del("Authorization")
			return f.sendSecure(req)
		}
		// The /v2/ ping must be anonymous, because its 401 response contains the authentication challenge.
		if req.URL.Path == "/v2/" || req.Header.Get("Authorization") != "" {
			return f.sendSecure(req)
		}
		return f.sendWithToken(req, func(req *http.Request, token string) { req.SetBasicAuth("oauth2accesstoken", token) })
	})
}

func (f *Factory) sendWithToken(req *http.Request, setToken func(*http.Request, string)) (*http.Response, error) {
	token, tokenErr := f.getToken(req.Context())
	if tokenErr == nil {
		req = req.Clone(req.Context())
		setToken(req, token)
	}
	resp, err := f.sendSecure(req)
	if err == nil && tokenErr != nil && (resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden) {
		resp.Body.Close()
		return nil, fmt.Errorf("%s: %w", resp.Status, tokenErr)
	}
	return resp, err
}

func (f *Factory) getToken(ctx context.Context) (string, error) {
	if f.opts.GetToken == nil {
		return "", ErrNoToken
	}
	token, err := f.opts.GetToken(ctx)
	if err != nil {
		return "", fmt.Errorf("%w (%w)", ErrNoToken, err)
	}
	return token, nil
}

// isTrustedChain reports whether req and every request that redirected to it used TLS and a trusted host. An untrusted
// server therefore cannot use a redirect to choose the URL that receives the token.
func isTrustedChain(req *http.Request, isTrusted func(host string) bool) bool {
	if req.URL.Scheme != "https" || !isTrusted(req.URL.Host) {
		return false
	}
	return req.Response == nil || isTrustedChain(req.Response.Request, isTrusted)
}

// IsGoogleRegistry reports whether host, which may include a port, is Container Registry or Artifact Registry.
func IsGoogleRegistry(host string) bool {
	name := getHTTPSHostname(host)
	return name == "gcr.io" || strings.HasSuffix(name, ".gcr.io") || strings.HasSuffix(name, ".pkg.dev")
}

func isGoogleAPI(host string) bool {
	name := getHTTPSHostname(host)
	return name == "storage.googleapis.com" || name == "logging.googleapis.com" || name == "secretmanager.googleapis.com" ||
		strings.HasPrefix(name, "secretmanager.") && strings.HasSuffix(name, ".rep.googleapis.com")
}

// getHTTPSHostname returns the lowercase host name of host, or "" if host has a port other than 443.
func getHTTPSHostname(host string) string {
	u := url.URL{Host: host}
	if port := u.Port(); port != "" && port != "443" {
		return ""
	}
	return strings.ToLower(u.Hostname())
}
