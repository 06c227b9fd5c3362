package artifact

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"berth/internal/platform/download"
	"berth/internal/platform/errdefs"
	"berth/internal/platform/httpclient"
)

const (
	maxSmallFileBytes  = 1 << 20
	maxDigestFileBytes = 64 << 20
)

var errNotFound = errors.New("not found (HTTP 404)")

// integrityMode specifies what protects a download. Plain HTTP is allowed only if the caller verifies the content.
type integrityMode bool

const (
	integrityByTransport integrityMode = false
	integrityByContent   integrityMode = true
)

// openLocation returns the content at l and its size, which is 0 if unknown.
func (s *Store) openLocation(ctx context.Context, l *location, integrity integrityMode) (io.ReadCloser, int64, error) {
	u := l.url
	client := s.opts.HTTPClients.NewClient()
	switch {
	case u.Scheme == "file":
		return openFile(u.Path)
	case u.Scheme == "gs":
		client = s.opts.HTTPClients.NewGoogleAPIClient()
		u = url.URL{Scheme: "https", Host: "storage.googleapis.com", Path: "/" + u.Host + u.Path}
		if generation := l.url.Fragment; generation != "" {
			u.RawQuery = "generation=" + generation
		}
	case integrity == integrityByContent:
		client = s.opts.HTTPClients.NewVerifiedContentClient()
	}
	client.Transport = s.throttle.Wrap(client.Transport)
	content, err := download.Open(ctx, download.Source{
		Get: func(ctx context.Context, header http.Header) (*http.Response, error) {
			return sendRequest(ctx, client, u.String(), header, l.url.Scheme == "gs")
		},
		RedirectClient: s.opts.HTTPClients.NewClient(),
		Verified:       integrity == integrityByContent,
	})
	if err != nil {
		return nil, 0, err
	}
	return content, max(content.Size(), 0), nil
}

// sendRequest implements download.Source.Get. Its errors do not contain target.
func sendRequest(ctx context.Context, client *http.Client, target string, header http.Header, isCloudStorage bool) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, errdefs.Permanent(stripURL(err))
	}
	req.Header = header
	resp, err := client.Do(req)
	if errors.Is(err, httpclient.ErrPlainHTTP) {
		return nil, errdefs.Permanent(stripURL(err))
	} else if err != nil {
		return nil, stripURL(err)
	}
	if resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusPartialContent {
		return resp, nil
	}
	resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusNotFound:
		return nil, errNotFound
	case resp.StatusCode == http.StatusForbidden && isCloudStorage:
		return nil, errors.New("access denied (HTTP 403); the VM needs roles/storage.objectViewer on the bucket and a storage scope")
	}
	return nil, fmt.Errorf("server returned HTTP %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
}

// stripURL unwraps a *url.Error, whose message contains the URL and so possibly a credential.
func stripURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

func openFile(path string) (io.ReadCloser, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, errdefs.Permanent(errors.New("not a regular file"))
	}
	f, err := os.Open(path)
	return f, info.Size(), err
}

// readSmallFile returns the content at l. A size above limit bytes is a permanent error.
func (s *Store) readSmallFile(ctx context.Context, l *location, integrity integrityMode, limit int64) ([]byte, error) {
	body, _, err := s.openLocation(ctx, l, integrity)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", l, err)
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, limit+1))
	if err != nil {
		return nil, fmt.Errorf("%v: %w", l, err)
	}
	if int64(len(data)) > limit {
		return nil, errdefs.Permanent(fmt.Errorf("%v is larger than %d MiB", l, limit>>20))
	}
	return data, nil
}
