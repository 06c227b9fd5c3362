// Package download reads a large HTTP resource as one ordered stream. It resumes after a cut, and fetches ranges over
// several connections while that raises the throughput.
//
// A download begins as one ordinary request, and stays that way while the consumer is slower than the network.
package download

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"
)

const (
	// minParallelBytes is the remaining size below which more connections cannot repay their setup.
	minParallelBytes = 3 * chunkBytes
	// sampleInterval is how often a single stream checks whether its consumer is waiting for the network.
	sampleInterval = 60 * time.Millisecond
)

// Source describes how to request one resource.
type Source struct {
	// Get sends a GET request with the additional header, and follows redirects. It returns an error unless the status is
	// 200 or 206.
	Get func(ctx context.Context, header http.Header) (*http.Response, error)
	// RedirectClient, if set, requests ranges directly from the host to which Get was redirected. It must send no credential.
	RedirectClient *http.Client
	// Verified is set if the caller checks a digest of the content. Otherwise ranges are used only if the resource has a
	// validator, because they could come from two versions of it.
	Verified bool
}

// Reader is the content of a resource. It is not safe for concurrent use.
type Reader struct {
	ctx      context.Context
	resource *resource
	// Exactly one of stream and parallel is set.
	stream   *stream
	parallel *parallelReader
	// parallelFailed is set once ranges have failed, for example at a server that limits connections.
	parallelFailed bool
	sample         waitSample
}

// waitSample measures how long the consumer of a stream has waited since start.
type waitSample struct {
	start    time.Time
	bytes    int
	waitTime time.Duration
}

// Open sends the first request. The caller must close the result.
func Open(ctx context.Context, source Source) (*Reader, error) {
	response, err := source.Get(ctx, http.Header{}) //nolint:bodyclose // Reader.Close closes it.
	if err != nil {
		return nil, err
	}
	content := newResource(source, response)
	return &Reader{ctx: ctx, resource: content, stream: &stream{resource: content, end: content.size, body: response.Body}}, nil
}

// Size returns the size of the resource in bytes, or -1 if the server did not state it.
func (r *Reader) Size() int64 { return r.resource.size }

func (r *Reader) Read(p []byte) (int, error) {
	if r.parallel != nil {
		n, err := r.parallel.Read(p)
		if err == nil || errors.Is(err, io.EOF) {
			return n, err
		}
		r.parallel.stopFetches()
		r.stream = &stream{resource: r.resource, offset: r.parallel.offset, end: r.resource.size}
		r.parallel = nil
		r.parallelFailed = true
	}
	start := time.Now()
	n, err := r.stream.readResuming(r.ctx, p)
	if err == nil && r.resource.allowsRanges && !r.parallelFailed && r.resource.size-r.stream.offset >= minParallelBytes {
		r.recordRead(start, n)
	}
	return n, err
}

// recordRead adds a read to the sample, and switches to ranges if the consumer has mostly waited.
func (r *Reader) recordRead(start time.Time, byteCount int) {
	if r.sample.start.IsZero() {
		r.sample.start = start
	}
	r.sample.bytes += byteCount
	r.sample.waitTime += time.Since(start)
	elapsed := time.Since(r.sample.start)
	if elapsed < sampleInterval {
		return
	}
	if r.sample.waitTime > elapsed*3/4 && bufferBudget.TryAcquire(initialConnections) {
		r.parallel = startParallelReader(r.ctx, r.stream, float64(r.sample.bytes)/elapsed.Seconds())
		r.stream = nil
	}
	r.sample = waitSample{}
}

// Close ends all requests, and waits for their goroutines. It must be called exactly once.
func (r *Reader) Close() error {
	if r.parallel != nil {
		r.parallel.stopFetches()
	} else {
		r.stream.closeBody()
	}
	return nil
}
