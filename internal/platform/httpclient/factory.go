// Package httpclient creates the HTTP clients for images, artifacts and Google APIs. These rules apply to every request,
// including each redirect:
//
//   - Plain HTTP requires a loopback address, a host in Options.InsecureHosts, or content that the caller verifies.
//   - A response fails if no data arrives for Options.StallTimeout. There is no limit on its total duration.
//   - The VM's token is sent only over TLS, to Google's registries and the APIs that Berth uses. Callers never receive it.
package httpclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

// ErrPlainHTTP indicates that a request was rejected because it would not use TLS.
var ErrPlainHTTP = errors.New("plain HTTP is allowed only for loopback, a host listed in the config, or verified content")

// Options configures a Factory. The zero value has no token and no insecure hosts.
type Options struct {
	// GetToken returns the VM's access token. It is called for each request that needs one, so it should cache the token.
	GetToken func(context.Context) (string, error)
	// InsecureHosts lists the hosts that may be reached without TLS, each as HOST or HOST:PORT.
	InsecureHosts []string
	// StallTimeout limits the wait for the response headers and for each read of the body. The default is 30 s.
	StallTimeout time.Duration
	// DialContext and RootCAs, if set, replace the default dialer and the system's certificate authorities.
	DialContext func(ctx context.Context, network, address string) (net.Conn, error)
	RootCAs     *x509.CertPool
}

// Factory creates HTTP clients that share their connections. It is safe for concurrent use.
type Factory struct {
	opts       Options
	transports *transportCache
	// certificateDir is empty, except in the result of WithCertificates.
	certificateDir string
}

// NewFactory returns a Factory. It opens no connection.
func NewFactory(opts Options) *Factory {
	opts.StallTimeout = cmp.Or(opts.StallTimeout, 30*time.Second)
	transports := &transportCache{opts: opts, initialBundles: listSystemBundles(), entries: map[string]cachedTransport{}}
	return &Factory{opts: opts, transports: transports}
}

// WithCertificates returns a Factory whose clients also use the authorities and the client certificates in dir, which has
// the layout of a registry's directory in Docker's certs.d. dir need not exist, and changes apply to the next request.
func (f *Factory) WithCertificates(dir string) *Factory {
	return &Factory{opts: f.opts, transports: f.transports, certificateDir: dir}
}

// newTransport uses HTTP/1.1 only: each parallel download has its own TCP window, unread data is buffered in the kernel and
// not in the agent, and canceling a request closes its connection.
func newTransport(opts Options, tlsConfig *tls.Config) *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         opts.DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: opts.StallTimeout,
		DisableCompression:  true, // checksums apply to the stored bytes
		MaxIdleConnsPerHost: 16,   // enough for the ranges of one download
		IdleConnTimeout:     90 * time.Second,
	}
}

// NewClient returns a client that sends no token and uses plain HTTP only where AllowsPlainHTTP is true.
func (f *Factory) NewClient() *http.Client {
	return &http.Client{Transport: roundTripperFunc(f.sendSecure)}
}

// NewVerifiedContentClient returns a client that sends no token and allows plain HTTP to any host. The caller must verify
// the content with a checksum or signature.
func (f *Factory) NewVerifiedContentClient() *http.Client {
	return &http.Client{Transport: roundTripperFunc(f.sendWithStallTimeout)}
}

// AllowsPlainHTTP reports whether host, which may include a port, may be reached without TLS.
func (f *Factory) AllowsPlainHTTP(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	if ip, err := netip.ParseAddr(name); err == nil && ip.IsLoopback() || strings.EqualFold(name, "localhost") {
		return true
	}
	return slices.ContainsFunc(f.opts.InsecureHosts, func(insecureHost string) bool {
		return strings.EqualFold(insecureHost, host) || strings.EqualFold(insecureHost, name) || strings.EqualFold(insecureHost, host+":80")
	})
}

func (f *Factory) sendSecure(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "https" && !f.AllowsPlainHTTP(req.URL.Host) {
		return failRequest(req, fmt.Errorf("%s: %w", req.URL.Host, ErrPlainHTTP))
	}
	return f.sendWithStallTimeout(req)
}

// failRequest returns err and closes the request body, as the http.RoundTripper contract requires.
func failRequest(req *http.Request, err error) (*http.Response, error) {
	if req.Body != nil {
		req.Body.Close()
	}
	return nil, err
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
