// Package metadata is a client of the Compute Engine metadata server: it watches attributes, fetches the VM's identity and
// token, and publishes status as a guest attribute.
//
// Requests bypass proxies and do not follow redirects. Outside Compute Engine, no connection is made unless GCE_METADATA_HOST
// is set. A response that is not a complete JSON object of attributes is an error, never an empty snapshot.
package metadata

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	gce "cloud.google.com/go/compute/metadata"

	"berth/internal/platform/syncutil"
)

// HostEnv is the environment variable that names the metadata server, as HOST or HOST:PORT.
const HostEnv = "GCE_METADATA_HOST"

// ErrNoServer is returned by every request on a machine without a metadata server.
var ErrNoServer = errors.New("no metadata server: this is not Compute Engine, and " + HostEnv + " is not set")

const (
	dialTimeout = 2 * time.Second
	// requestTimeout limits a request that is not a long poll.
	requestTimeout = 5 * time.Second
	// maxResponseBytes allows for 512 KB each of project and zonal metadata, with every byte escaped.
	maxResponseBytes = 8 << 20
)

// Client is a client of the metadata server. It is safe for concurrent use.
type Client struct {
	// hosts are the server's addresses, in the order in which they are tried.
	hosts        []string
	dial         func(ctx context.Context, network, address string) (net.Conn, error)
	http         *http.Client
	googleClient *gce.Client

	identity atomic.Pointer[Identity]
	token    tokenCache
	// guestAttributesChanged is notified by Watch when enable-guest-attributes changes. The Publisher receives from it.
	guestAttributesChanged syncutil.Notifier
}

// New returns a client for this machine's metadata server. It makes no request.
func New() *Client { return NewWithHosts(findServerHosts(os.Getenv(HostEnv), ReadFirmware())...) }

func findServerHosts(envHost string, firmware Firmware) []string {
	switch {
	case envHost != "":
		return []string{strings.TrimSuffix(strings.TrimPrefix(envHost, "http://"), "/")}
	case firmware.IsComputeEngine():
		// Use IP addresses, because DNS may not work early in the boot. The second is for IPv6-only VMs.
		return []string{"169.254.169.254", "[fd20:ce::254]"}
	}
	return nil
}

// NewWithHosts returns a client that tries hosts in order, each HOST or HOST:PORT. Without hosts, every request returns ErrNoServer.
func NewWithHosts(hosts ...string) *Client {
	c := &Client{
		hosts:                  hosts,
		dial:                   (&net.Dialer{Timeout: dialTimeout}).DialContext,
		token:                  tokenCache{lock: make(chan struct{}, 1)},
		guestAttributesChanged: syncutil.NewNotifier(),
	}
	base := &http.Transport{DialContext: c.dialWithFallback, IdleConnTimeout: time.Minute, DisableCompression: true}
	c.http = &http.Client{
		Transport:     hostTransport{client: c, next: base},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	c.googleClient = gce.NewClient(c.http)
	return c
}

// IsAvailable reports whether this machine has a metadata server. It does not check that the server responds.
func (c *Client) IsAvailable() bool { return len(c.hosts) > 0 }

// dialWithFallback dials address and then the fallback hosts. If all fail, it returns the error for address.
func (c *Client) dialWithFallback(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := c.dial(ctx, network, address)
	if err == nil {
		return conn, nil
	}
	for _, host := range c.hosts[1:] {
		if fallbackConn, fallbackErr := c.dial(ctx, network, host+":80"); fallbackErr == nil {
			return fallbackConn, nil
		}
	}
	return nil, err
}

// hostTransport sends every request to the client's first host, overriding the host that Google's library selects.
type hostTransport struct {
	client *Client
	next   http.RoundTripper
}

func (t hostTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if !t.client.IsAvailable() {
		return nil, ErrNoServer
	}
	req = req.Clone(req.Context())
	req.URL.Host = t.client.hosts[0]
	req.Host = ""
	return t.next.RoundTrip(req)
}

// statusError is an HTTP status code other than 2xx. It omits the response body, which may be an HTML page.
type statusError int

func (code statusError) Error() string {
	return fmt.Sprintf("the metadata server returned %d %s", int(code), http.StatusText(int(code)))
}

// sendRequest makes one attempt, and returns the body and ETag of a successful response.
func (c *Client) sendRequest(ctx context.Context, timeout time.Duration, method, path string, body io.Reader) ([]byte, string, error) {
	if !c.IsAvailable() {
		return nil, "", ErrNoServer
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no response within %v", timeout))
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, "http://"+c.hosts[0]+"/computeMetadata/v1/"+path, body)
	if err != nil {
		return nil, "", err
	}
	req.Header.Set("Metadata-Flavor", "Google")
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, "", errors.Unwrap(err) // drop the URL, whose query string differs between attempts
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxResponseBytes+1))
	switch {
	case resp.StatusCode/100 != 2:
		return nil, "", statusError(resp.StatusCode)
	case err != nil:
		return nil, "", fmt.Errorf("read the response body: %w", err)
	case len(data) > maxResponseBytes:
		return nil, "", fmt.Errorf("the response exceeds %d MiB", maxResponseBytes>>20)
	}
	return data, resp.Header.Get("ETag"), nil
}
