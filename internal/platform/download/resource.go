package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
)

var (
	errRangeIgnored   = errors.New("the server ignores Range")
	errContentChanged = errors.New("the content changed during the download")
)

// resource requests parts of the content that the first response described. It is safe for concurrent use.
type resource struct {
	source Source
	// size is -1 if it is unknown.
	size         int64
	validator    string
	allowsRanges bool
	// redirectURL is the target of the latest redirect, or nil.
	redirectURL atomic.Pointer[url.URL]
}

func newResource(source Source, first *http.Response) *resource {
	r := &resource{source: source, size: first.ContentLength, validator: getValidator(first)}
	r.allowsRanges = r.size >= 0 && (source.Verified || r.validator != "")
	r.recordRedirect(first)
	return r
}

// getValidator returns the strong ETag of response, or else its modification time, or "".
func getValidator(response *http.Response) string {
	if etag := response.Header.Get("ETag"); strings.HasPrefix(etag, `"`) {
		return etag
	}
	return response.Header.Get("Last-Modified")
}

// recordRedirect remembers a redirect to another host. On the same host the request may need its credential.
func (r *resource) recordRedirect(response *http.Response) {
	last := response.Request
	if r.source.RedirectClient != nil && last.Response != nil && last.Response.Request.URL.Host != last.URL.Host {
		r.redirectURL.Store(last.URL)
	}
}

// openRange returns the bytes from offset up to end. If the server responds with the whole content, it discards the bytes
// before offset, or returns errRangeIgnored if end is not the size.
func (r *resource) openRange(ctx context.Context, offset, end int64) (io.ReadCloser, error) {
	response, err := r.sendRequest(ctx, http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", offset, end-1)}})
	if err != nil {
		return nil, err
	}
	switch actual, expected := response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-%d/%d", offset, end-1, r.size); {
	case !r.source.Verified && getValidator(response) != r.validator:
		err = errContentChanged
	case response.StatusCode == http.StatusPartialContent && actual != expected:
		err = fmt.Errorf("%w: got Content-Range %.100q, expected %q", errContentChanged, actual, expected)
	case response.StatusCode == http.StatusPartialContent:
	case end != r.size:
		err = errRangeIgnored
	default:
		_, err = io.CopyN(io.Discard, response.Body, offset)
	}
	if err != nil {
		response.Body.Close()
		return nil, err
	}
	return response.Body, nil
}

// sendRequest saves the round trip of a redirect where it can. A signed URL expires, so any failure there asks the source again.
func (r *resource) sendRequest(ctx context.Context, header http.Header) (*http.Response, error) {
	if target := r.redirectURL.Load(); target != nil {
		request := &http.Request{Method: http.MethodGet, URL: target, Header: header}
		if response, err := r.source.RedirectClient.Do(request.WithContext(ctx)); err == nil {
			if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusPartialContent {
				return response, nil
			}
			response.Body.Close()
		}
		r.redirectURL.CompareAndSwap(target, nil)
	}
	response, err := r.source.Get(ctx, header)
	if err == nil {
		r.recordRedirect(response)
	}
	return response, err
}
