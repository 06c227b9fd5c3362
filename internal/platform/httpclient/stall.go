package httpclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// ErrStalled indicates that a server sent no data for Options.StallTimeout.
var ErrStalled = errors.New("response stalled")

// sendWithStallTimeout sends req and cancels it with ErrStalled if the headers or a read of the body time out.
func (f *Factory) sendWithStallTimeout(req *http.Request) (*http.Response, error) {
	transport, err := f.transports.getTransport(f.certificateDir)
	if err != nil {
		return failRequest(req, err)
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(f.opts.StallTimeout, func() { cancel(fmt.Errorf("%w for %v", ErrStalled, f.opts.StallTimeout)) })
	resp, err := transport.RoundTrip(req.WithContext(ctx))
	timer.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	resp.Body = &stallTimeoutBody{body: resp.Body, timer: timer, timeout: f.opts.StallTimeout, cancel: cancel}
	return resp, nil
}

// stallTimeoutBody runs the timer only during Read, so that a slow consumer does not cause a timeout.
type stallTimeoutBody struct {
	body    io.ReadCloser
	timer   *time.Timer
	timeout time.Duration
	cancel  context.CancelCauseFunc
}

func (b *stallTimeoutBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.timeout)
	defer b.timer.Stop()
	return b.body.Read(p)
}

func (b *stallTimeoutBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
